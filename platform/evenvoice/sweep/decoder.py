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

TRIES = 3


class IsolatedDecoder:
    """Stands in for `read_clip`. Its process ends when this one does."""

    def __init__(self) -> None:
        self._process: subprocess.Popen | None = None
        self._turn = threading.Lock()

    def __call__(self, path: Path, start: float | None, end: float | None) -> np.ndarray:
        for _ in range(TRIES):
            with self._turn:
                process = self._process = self._process or _start()
                assert process.stdin and process.stdout
                try:
                    pickle.dump((path, start, end), process.stdin)
                    process.stdin.flush()
                    outcome = pickle.load(process.stdout)
                except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                    self._process = None
                    with suppress(BrokenPipeError), process:
                        process.kill()
                    continue
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        status = process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise BadClip(f"it crashed the decoder {TRIES} times ({cause})")


def _start() -> subprocess.Popen:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    # A decoder that cannot start says nothing about a clip.
    if not (process.stdout and process.stdout.read(1)):
        raise RuntimeError(f"The decoder's process did not start (exit status {process.wait()}).")
    return process


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Codecs print.
    replies.write(b".")
    with suppress(EOFError, BrokenPipeError):
        while True:
            replies.flush()
            request = pickle.load(sys.stdin.buffer)
            outcome: np.ndarray | Exception
            try:
                outcome = read_clip(*request)
            except Exception as error:
                outcome = error
            pickle.dump(outcome, replies)


if __name__ == "__main__":
    _serve()
