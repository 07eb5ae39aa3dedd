"""Progress on standard error: a bar in a terminal or notebook, and now and then a line in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_SECONDS_BETWEEN_LINES = 15
_SLOW_SECONDS = 3


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much of `total` is done."""
    console = Console(stderr=True)
    if console.is_interactive or console.is_jupyter:
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as bar:
            task = bar.add_task(description, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    start = last_line = time.monotonic()
    console.out(f"{description}: 0 of {total}", highlight=False)

    def show(done: float) -> None:
        nonlocal last_line
        if done >= total or time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.out(
                f"{description}: {int(done)} of {total} after {last_line - start:.0f} s", highlight=False
            )

    yield show


@contextmanager
def progress_if_slow(description: str, total: int) -> Iterator[Callable[[float], None]]:
    """As `progress`, but silent for work that turns out to be short."""
    start, shown = time.monotonic(), None
    with ExitStack() as stack:

        def show(done: float) -> None:
            nonlocal shown
            if shown or (done < total and time.monotonic() - start > _SLOW_SECONDS):
                shown = shown or stack.enter_context(progress(description, total))
                shown(done)

        yield show


@contextmanager
def said_if_slow(description: str) -> Iterator[None]:
    """For a step that has no measure of its progress."""
    timer = threading.Timer(_SLOW_SECONDS, say, [description])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def say(line: str) -> None:
    Console(stderr=True).out(line, highlight=False)
