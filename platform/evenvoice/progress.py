"""Progress on standard error: a bar in a terminal or notebook, and now and then a line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_SECONDS_BETWEEN_LINES = 15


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
