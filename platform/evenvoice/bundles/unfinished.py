"""The work of a `predict` or an `embed` on workers. It stays in the store until the job ends, to resume."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import filelock
import numpy as np
import safetensors.numpy

from evenvoice.settings import EncoderPrecision
from evenvoice.store.atomic import write_bytes, write_text
from evenvoice.store.features import FORMAT
from evenvoice.store.usage import Label, remove_label, using

UNFINISHED = "unfinished"

Part = tuple[list[str], dict[str, np.ndarray]]
"""Each clip's problem or "", and what is kept of the usable ones."""


@dataclass(frozen=True)
class UnfinishedWork:
    folder: Path

    def precision(self, settle: Callable[[], EncoderPrecision]) -> EncoderPrecision:
        """The one that the job began in, whichever workers it has now."""
        if not (path := self.folder / "precision").exists():
            write_text(path, settle())
        return cast(EncoderPrecision, path.read_text())

    def part(self, number: int, compute: Callable[[], Part]) -> Part:
        path = self.folder / f"part-{number}.safetensors"
        with suppress(FileNotFoundError, safetensors.SafetensorError):
            arrays = safetensors.numpy.load(path.read_bytes())
            return arrays.pop("problems").tobytes().decode().split("\0"), arrays
        problems, kept = compute()
        arrays = {name: np.ascontiguousarray(array) for name, array in kept.items()}
        text = np.frombuffer("\0".join(problems).encode(errors="replace"), np.uint8)
        write_bytes(path, safetensors.numpy.save(arrays | {"problems": text}))
        return problems, kept


def earlier_work(store: Path, job: str) -> tuple[set[int], int]:
    """What a stopped run of the job left: the numbers of its finished parts, and its bytes of features."""
    folder = _folder(store, job)
    done = {int(path.stem.removeprefix("part-")) for path in folder.glob("part-*.safetensors")}
    return done, sum(path.stat().st_size for path in folder.glob("features-*/**/*.arrow"))


def _folder(store: Path, job: str) -> Path:
    return store / FORMAT / f"{UNFINISHED}-{job[:16]}"


@contextmanager
def unfinished_work(store: Path, job: str, label: Label) -> Iterator[UnfinishedWork]:
    """`job` is a digest of all that decides the results. The folder goes when the block ends well."""
    with ExitStack() as stack:
        # The same job may be running already, and each removes its folder at its end.
        for name in job, uuid.uuid4().hex:
            folder = _folder(store, name)
            stack.enter_context(using(store, {folder.name: label}))
            with suppress(filelock.Timeout):
                stack.enter_context(filelock.FileLock(folder / "job.lock").acquire(blocking=False))
                break
        yield UnfinishedWork(folder)
        shutil.rmtree(folder, ignore_errors=True)
        remove_label(store, folder.name)
