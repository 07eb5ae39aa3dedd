"""The errors that the command line prints without a traceback."""

import sysconfig
import traceback
from pathlib import Path


class UserError(Exception):
    """A mistake in a user's input. The message names the file, row or key, and the way out."""


class Outage(UserError):
    """A server, a node or a volume let the command down. The same command may work when it is run again."""


class TrialsFailed(Exception):
    """Some of a sweep's trials failed. The others' results are in the run folder."""

    def __init__(self, message: str, lost_workers: bool = False) -> None:
        super().__init__(message)
        self.lost_workers = lost_workers
        """Whether a trial failed because its workers kept dying, which may not happen another time."""


def described(error: Exception) -> str:
    """The error in a line, with the last line of the user's own code that led to it, if there is one."""
    others = (str(Path(__file__).parent), "<", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    own = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(others)
    ]
    place = f" (in {own[-1].filename}, line {own[-1].lineno}: {own[-1].line})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
