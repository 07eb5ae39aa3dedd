"""The errors that the command line prints without a traceback."""

import sysconfig
import traceback
from pathlib import Path

WRONG_PATH = FileNotFoundError | IsADirectoryError | NotADirectoryError | PermissionError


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


def is_outage(cause: BaseException) -> bool:
    """Whether the cause may pass, as a volume's fault can. Any other is a mistake."""
    is_fault = isinstance(cause, OSError) and cause.errno and not isinstance(cause, WRONG_PATH)
    return bool(is_fault) or isinstance(cause, Outage | MemoryError | ConnectionError | TimeoutError)


def reported(cause: BaseException, message: str) -> UserError:
    return (Outage if is_outage(cause) else UserError)(message)


def users_frames(error: Exception) -> list[traceback.FrameSummary]:
    """The lines of the user's own code that led to the error."""
    others = (str(Path(__file__).parent), "<", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(others)]


def described(error: Exception) -> str:
    """The error in a line, with the last line of the user's own code that led to it, if there is one."""
    own = users_frames(error)
    place = f" (in {own[-1].filename}, line {own[-1].lineno}: {own[-1].line})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
