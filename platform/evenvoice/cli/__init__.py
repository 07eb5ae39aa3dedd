"""The `evenvoice` command. Each command imports what it needs itself, so that `--help` answers at once."""

import atexit
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence

import typer

from evenvoice.cli import calibration, corpora, index, predict, store, sweeps, voices
from evenvoice.errors import TrialsFailed, UserError
from evenvoice.runtime import collect_garbage_less_often
from evenvoice.runtime.kubernetes import failing_once

app = typer.Typer(
    help="Speaker-fair emotion regression, and speaker search with ordered binary codes.",
    epilog="Try `evenvoice demo`. With your own clips: `import`, then `run`, then `predict`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in corpora, sweeps, calibration, predict, voices:
    app.add_typer(commands.app)
app.add_typer(store.app, name="store")
app.add_typer(index.app, name="index", rich_help_panel="New audio")


class _Interrupter:
    """Makes SIGTERM a Ctrl-C. `timeout` sends two at once, and the second must not cut the cleanup short."""

    _quiet_until = 0.0

    def __call__(self, *_: object) -> None:
        if (now := time.monotonic()) > self._quiet_until:
            self._quiet_until = now + 2
            raise KeyboardInterrupt


def _skip_last_collection() -> None:
    """At exit, Python would search all of the libraries' objects for cycles once more."""
    gc.freeze()
    # Triton would now list its objects as leaks, after Python itself has ended and below the results.
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits 2 on a user's mistake, and 1 if a trial fails."""
    log = logging.getLogger("evenvoice")
    log.addHandler(to_terminal := logging.StreamHandler())
    log.setLevel(logging.INFO)
    # `ray job stop` and Kubernetes send SIGTERM, which should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, _Interrupter())
    collect_garbage_less_often()
    atexit.register(_skip_last_collection)
    try:
        with failing_once():
            app(arguments, prog_name="evenvoice")
    except (UserError, OSError, TrialsFailed) as error:
        print(error, file=sys.stderr)
        sys.exit(1 if isinstance(error, TrialsFailed) else 2)
    finally:
        log.removeHandler(to_terminal)
