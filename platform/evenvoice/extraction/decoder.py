"""Decoding in a process of its own, so that a clip which crashes the decoder is known for certain.

A worker or a node that dies takes the witness with it, and no clip is blamed.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

from evenvoice.corpora.audio import BadClip, read_clip
from evenvoice.errors import Outage

TRIES = 3
# What bad data does to a codec. Any other end comes from outside, as SIGKILL does when memory runs out.
_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE}
_SECONDS_TO_END = 5


class IsolatedDecoder:
    """Stands in for `read_clip`. Its process ends when this one does."""

    def __init__(self) -> None:
        self._process: subprocess.Popen | None = None
        self._turn = threading.Lock()

    def __call__(self, path: Path, *arguments: object, **options: object) -> np.ndarray:
        statuses = []
        for _ in range(TRIES):
            with self._turn:
                process = self._process = self._process or _start()
                assert process.stdin and process.stdout
                try:
                    pickle.dump(((path, *arguments), options), process.stdin)
                    process.stdin.flush()
                    outcome = pickle.load(process.stdout)
                except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                    self._process = None
                    statuses.append(_end(process))
                    continue
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        if not (others := [status for status in statuses if status not in _CRASHES]):
            raise BadClip(f"it crashed the decoder {TRIES} times ({_cause(statuses[-1])})")
        # Not a BadClip, which the feature store would remember.
        hint = " The system does that when memory runs out." if others[-1] == -signal.SIGKILL else ""
        raise Outage(f"The decoder was ended ({_cause(others[-1])}) while it read {path}.{hint}")


def _end(process: subprocess.Popen) -> int:
    """The exit status of a decoder that no longer answers."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_END)
    with suppress(BrokenPipeError), process:
        process.kill()
    return process.returncode


def _cause(status: int) -> str | None:
    return signal.strsignal(-status) if status < 0 else f"exit status {status}"


def _start() -> subprocess.Popen:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    # A decoder that cannot start says nothing about a clip.
    if not (process.stdout and process.stdout.read(1)):
        raise Outage(f"The decoder's process did not start ({_cause(_end(process))}).")
    return process


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Codecs print.
    replies.write(b".")
    with suppress(EOFError, BrokenPipeError):
        while True:
            replies.flush()
            arguments, options = pickle.load(sys.stdin.buffer)
            outcome: np.ndarray | Exception
            try:
                outcome = read_clip(*arguments, **options)
            except Exception as error:
                outcome = error
            pickle.dump(outcome, replies)


if __name__ == "__main__":
    _serve()
