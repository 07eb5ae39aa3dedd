"""A sweep's extraction, for clips whose features are used once: a part at a time, in a temporary store."""

import shutil
import threading
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from evenvoice.bundles.unfinished import Part, earlier_work, unfinished_work
from evenvoice.corpora.audio import SAMPLE_RATE
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.encoders.lookup import Encoder, frame_shape, loaded_code
from evenvoice.extraction.shards import FRAMES_A_SECOND, Clip, Extraction, Shard, require_space
from evenvoice.progress import progress
from evenvoice.settings import EncoderPrecision
from evenvoice.store.digests import digest
from evenvoice.store.features import FeatureTable
from evenvoice.store.fingerprints import fingerprints
from evenvoice.store.usage import Label

if TYPE_CHECKING:
    from evenvoice.extraction.shard_writer import ShardWriter


class Workers(Protocol):
    def precision(self, shards: list[Shard]) -> EncoderPrecision: ...

    def extract(self, extraction: Extraction, shards: list[Shard]) -> None: ...


Read = Callable[[Extraction, list[str]], dict[str, np.ndarray]]
"""From tables and the keys of their clips to what is kept of them, as arrays with a row a clip."""

# Workers load their encoders again for each part, so their parts are large.
PART_BYTES, WORKERS_PART_BYTES = 256 << 20, 8 << 30
_QUIET_SECONDS, _ONE_SHARD_SECONDS = 300, 30
_EMBEDDING_BYTES = 4096
_WAY_OUT = "Free some space, or set store.path to a larger disk."


def temporary_extraction(
    store: Path,
    precision: EncoderPrecision,
    frames: Encoder | None = None,
    frame_layers: tuple[int, ...] = (),
    speaker: Encoder | None = None,
) -> Extraction:
    """Its tables are in a folder of their own within `store`."""
    # `_within` gives the layers their table.
    kept: dict = dict.fromkeys([frame_layers] if frame_layers else [])
    extraction = Extraction(
        store=store,
        precision=precision,
        frame_encoder=frames,
        shape=frame_shape(frames) if frames else None,
        frames=kept,
        speaker_encoder=speaker,
        code=loaded_code(frames, speaker),
    )
    return _within(store / f"temporary-{uuid.uuid4().hex}", extraction)


class Extractor:
    """Keeps its encoders between calls, and nothing on disk. Calls from several threads take turns."""

    def __init__(self, extraction: Extraction, reader: str = "") -> None:
        """`reader` names whatever else decides what the `read` of `run` gives."""
        self.extraction, self._reader = extraction, reader
        self._turn = threading.Lock()

    def run(
        self, rows: pd.DataFrame, read: Read, elsewhere: Workers | None = None, with_speakers: bool = True
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """For rows from `in_windows`: each one's problem or "", and what `read` gives for the usable ones."""
        extraction = self.extraction
        if not with_speakers:
            extraction = replace(extraction, speaker_encoder=None, embeddings=None)
        problems = rows["_problem"].to_numpy(object, copy=True)
        readable = np.flatnonzero(problems == "")
        sizes = _stored_bytes(extraction, rows["_seconds"].to_numpy()[readable])
        limit = WORKERS_PART_BYTES if elsewhere else PART_BYTES
        parts = [
            part
            for part in np.split(readable, np.flatnonzero(np.diff(sizes.cumsum() // limit)) + 1)
            if len(part)
        ]
        with self._turn:
            if elsewhere and parts:
                results = self._on_workers(extraction, rows, parts, read, elsewhere)
            else:
                results = self._here(extraction, rows, parts, read)
        problems[readable] = [problem for found, _ in results for problem in found]
        kept = [arrays for _, arrays in results if arrays]
        return problems, {name: np.concatenate([one[name] for one in kept]) for name in (kept or [{}])[0]}

    def _here(
        self, extraction: Extraction, rows: pd.DataFrame, parts: list[np.ndarray], read: Read
    ) -> list[Part]:
        require_space(extraction.store.parent, _most_bytes(extraction, rows, parts), _WAY_OUT)
        results, done, total = [], 0, sum(map(len, parts))
        is_quiet = rows["_seconds"].sum() < _QUIET_SECONDS
        with nullcontext() if is_quiet else progress("Encoding clips", total) as show:
            for part in parts:
                extraction.store.mkdir(0o700, parents=True)
                try:
                    for shard in _shards(extraction, rows, part):
                        self._writer.write(shard)
                        if show:
                            show(done := done + len(shard.clips))
                    results.append(_read_part(extraction, part, read))
                finally:
                    shutil.rmtree(extraction.store, ignore_errors=True)
        return results

    def _on_workers(
        self,
        extraction: Extraction,
        rows: pd.DataFrame,
        parts: list[np.ndarray],
        read: Read,
        workers: Workers,
    ) -> list[Part]:
        store, encoders = extraction.store.parent, [extraction.frame_encoder, extraction.speaker_encoder]
        clips = Clip.of_rows(clips_to_read(rows, np.concatenate(parts)))
        audio = fingerprints((clip.path for clip in clips), store, remember=False)["digest"]
        settings = self._reader, extraction.precision, list(extraction.frames), list(map(len, parts))
        job = digest(*settings, [one and one.revision for one in encoders], audio.tolist(), repr(clips))
        label = Label(encoder=next(filter(None, encoders)).name, precision=extraction.precision)

        def extracted(number: int, part: np.ndarray) -> Part:
            own = _within(work.folder / f"features-{number}", extraction)
            if shards := _shards(own, rows, part):
                if own.precision == "auto":
                    own = replace(own, precision=work.precision(lambda: workers.precision(shards)))
                workers.extract(own, shards)
            return _read_part(own, part, read)

        done, held = earlier_work(store, job)
        waiting = [part for number, part in enumerate(parts) if number not in done]
        require_space(store, _most_bytes(extraction, rows, waiting) - held, _WAY_OUT)
        results = []
        with unfinished_work(store, job, label) as work:
            for number, part in enumerate(parts):
                results.append(work.part(number, partial(extracted, number, part)))
                shutil.rmtree(work.folder / f"features-{number}", ignore_errors=True)
        return results

    @cached_property
    def _writer(self) -> "ShardWriter":
        # A job on workers spares its driver the seconds that transformers takes to import.
        from evenvoice.extraction.shard_writer import ShardWriter
        from evenvoice.hardware import best_device

        return ShardWriter(self.extraction, best_device())


def voices_of(extraction: Extraction, keys: list[str]) -> np.ndarray:
    """The clips' speaker embeddings, or without a speaker encoder their first frame statistics."""
    table = extraction.embeddings or extraction.statistics
    assert table
    return np.stack([clip[0] for clip in table.read(keys)])


def _within(folder: Path, extraction: Extraction) -> Extraction:
    return replace(
        extraction,
        store=folder,
        statistics=FeatureTable.within(folder, "statistics") if extraction.frame_encoder else None,
        frames={layers: FeatureTable.within(folder, "frames") for layers in extraction.frames},
        embeddings=FeatureTable.within(folder, "speaker") if extraction.speaker_encoder else None,
    )


def clips_to_read(rows: pd.DataFrame, part: np.ndarray) -> pd.DataFrame:
    """A clip's key is its row, since no other job shares these tables."""
    seconds = rows["_seconds"].to_numpy()[part]
    columns = {
        name: rows[name].array[part] for name in ("path", "start", CHANNEL, "_perturbation") if name in rows
    }
    columns |= {"end": rows["_end"].array[part], "_bytes": (seconds * 2 * SAMPLE_RATE).round().astype(int)}
    return pd.DataFrame(columns | {"_key": part.astype(str), "_problem": ""})


def _shards(extraction: Extraction, rows: pd.DataFrame, part: np.ndarray) -> list[Shard]:
    clips = clips_to_read(rows, part)
    if rows["_seconds"].to_numpy()[part].sum() < _ONE_SHARD_SECONDS:
        # Planning would take a good part of the time of encoding one clip.
        return [Shard(Clip.of_rows(clips), frozenset(extraction.tables))]
    return extraction.missing(clips)


def _read_part(extraction: Extraction, part: np.ndarray, read: Read) -> Part:
    found = {key: why for table in extraction.tables[::-1] for key, why in table.problems().items() if why}
    keys = part.astype(str).tolist()
    usable = [key for key in keys if key not in found]
    return [found.get(key, "") for key in keys], read(extraction, usable) if usable else {}


def _most_bytes(extraction: Extraction, rows: pd.DataFrame, parts: list[np.ndarray]) -> int:
    """The store holds one part at a time."""
    sizes = _stored_bytes(extraction, rows["_seconds"].to_numpy())
    return int(max((sizes[part].sum() for part in parts), default=0))


def _stored_bytes(extraction: Extraction, seconds: np.ndarray) -> np.ndarray:
    depth, width = extraction.shape or (0, 0)
    frames = seconds * FRAMES_A_SECOND * sum(map(len, extraction.frames))
    return (2 * frames + 4 * 2 * (depth + 1)) * width + _EMBEDDING_BYTES
