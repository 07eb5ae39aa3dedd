"""What a corpus needs from the feature store, and the shards of work that supply what is missing."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self, get_args

import numpy as np
import pandas as pd
from rich import filesize

from evenvoice.corpora.audio import SAMPLE_RATE, BadClip, read_clip
from evenvoice.corpora.manifest import CHANNEL
from evenvoice.corpora.perturbations import Perturbation
from evenvoice.encoders.checkpoints import Checkpoint, FrameShape
from evenvoice.encoders.families import Role
from evenvoice.encoders.lookup import (
    Encoder,
    EncoderCode,
    family_version,
    find_encoder,
    frame_shape,
    loaded_code,
)
from evenvoice.encoders.settings import FRAME_STATISTICS, EncoderSettings
from evenvoice.errors import UserError, reported
from evenvoice.locations import located
from evenvoice.object_storage import REQUESTS_AT_ONCE, URL_STARTS, is_url
from evenvoice.settings import EncoderPrecision
from evenvoice.store.digests import digest
from evenvoice.store.features import FeatureTable
from evenvoice.store.fingerprints import fingerprints
from evenvoice.store.usage import Label, using

FRAMES_A_SECOND = 50
KEY_COLUMNS = ["_key", "_bytes", "_problem"]
"""What `with_keys` adds to a table of clips."""
# Enough shards to keep workers evenly busy, each small enough to hold in memory and to redo.
_SHARDS_WANTED, _SHARD_BYTES, _SHARD_CLIPS = 48, (1 << 20, 32 << 20), 512
_ESTIMATE_CLIPS = 100
# A precision that the hardware lacks is slow, so only a little is extracted in it to complete a corpus.
_NEARLY_ALL = 0.9


class Clip(NamedTuple):
    key: str
    path: str
    start: float | None
    end: float | None
    bytes: int
    channel: float | None = None
    perturbation: Perturbation | None = None

    @classmethod
    def of_rows(cls, clips: pd.DataFrame) -> list[Self]:
        names = ["_key", "path", "start", "end", "_bytes", CHANNEL, "_perturbation"]
        columns = clips.reindex(columns=names).astype(object)
        return list(map(cls._make, columns.where(columns.notna(), None).to_numpy()))

    def read(self, decode: Callable[..., np.ndarray] = read_clip) -> np.ndarray:
        wave = decode(located(self.path), self.start, self.end, int(self.channel) if self.channel else None)
        return self.perturbation.of(wave) if self.perturbation else wave


@dataclass(frozen=True)
class Shard:
    clips: list[Clip]
    tables: frozenset[FeatureTable]
    """The tables that lack these clips."""

    def read(self, decode: Callable[..., np.ndarray] = read_clip) -> list[np.ndarray | BadClip]:
        """Each clip's samples, or what is wrong with it. Objects are downloaded several at a time."""

        def outcome(clip: Clip) -> np.ndarray | BadClip:
            try:
                return clip.read(decode)
            except BadClip as problem:
                return problem
            except OSError as error:
                advice = " On a cluster, the audio must be on a volume that all nodes share, or in a bucket."
                raise reported(
                    error,
                    f"A worker cannot read {clip.path}: {error.strerror}.{advice * (not is_url(clip.path))}",
                ) from error

        if not any(is_url(clip.path) for clip in self.clips):
            return list(map(outcome, self.clips))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            return list(threads.map(outcome, self.clips))


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """The encoders of a job, and the tables that they fill."""

    store: Path
    precision: EncoderPrecision
    frame_encoder: Encoder | None = None
    shape: FrameShape | None = None
    statistics: FeatureTable | None = None
    frames: dict[tuple[int, ...], FeatureTable] = field(default_factory=dict)
    speaker_encoder: Encoder | None = None
    embeddings: FeatureTable | None = None
    code: dict[str, EncoderCode] = field(default_factory=dict)
    """The code of the encoders that are plug-ins, by their names."""

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """The encoders that are pretrained models."""
        return [one for one in (self.frame_encoder, self.speaker_encoder) if isinstance(one, Checkpoint)]

    @property
    def tables(self) -> list[FeatureTable]:
        return [table for table in (self.statistics, self.embeddings, *self.frames.values()) if table]

    @property
    def precisions(self) -> tuple[EncoderPrecision, ...]:
        """Those that the job may turn out to run in, the most exact first."""
        return get_args(EncoderPrecision)[1:] if self.precision == "auto" else (self.precision,)

    def at(self, precision: EncoderPrecision) -> Self:
        """The same encoders, with the tables of this precision.

        Version 0.1.0 filed features under `auto`. While the precision is left to evenvoice, they still count.
        """

        def table(kind: str, encoder: Encoder, *layers: tuple[int, ...]) -> FeatureTable:
            role: Role = "speaker" if kind == "speaker" else "frames"
            version = family_version(encoder, role)
            own, auto = (
                FeatureTable.within(self.store, kind, encoder.revision, name, *layers, *version)
                for name in (precision, "auto")
            )
            return replace(own, earlier=auto.folder) if self.precision == "auto" != precision else own

        frames, speaker = self.frame_encoder, self.speaker_encoder
        return replace(
            self,
            precision=precision,
            statistics=table("statistics", frames) if frames else None,
            frames={layers: table("frames", frames, layers) for layers in self.frames} if frames else {},
            embeddings=table("speaker", speaker) if speaker else None,
        )

    def in_use(self) -> AbstractContextManager[None]:
        """Keeps the encoders' tables from being pruned, in whichever precision the job turns out to run."""
        labels = {}
        for precision in get_args(EncoderPrecision):
            own = self.at(precision)
            tables: list[tuple[FeatureTable | None, Encoder | None, tuple[int, ...]]]
            tables = [(own.statistics, own.frame_encoder, ()), (own.embeddings, own.speaker_encoder, ())]
            tables += [(table, own.frame_encoder, layers) for layers, table in own.frames.items()]
            for table, encoder, layers in tables:
                if table and encoder:
                    labels[table.folder.name] = Label(
                        encoder=encoder.name,
                        revision=encoder.revision,
                        precision=precision,
                        layers="+".join(map(str, layers)),
                    )
        return using(self.store, labels)

    def stored_precision(self, clips: pd.DataFrame, copies: pd.DataFrame) -> EncoderPrecision | None:
        """The precision in which the store has nearly all that these clips need, if there is one."""
        wanted, held = set(clips["_key"][clips["_problem"] == ""]), dict[EncoderPrecision, int]()
        any_of = wanted.union(copies["_key"])
        for precision in self.precisions:
            tables = self.at(precision).tables
            if any(any_of & replace(table, earlier=None).keys() for table in tables):
                held[precision] = sum(len(wanted & table.keys()) for table in tables)
        best = max(held, key=held.__getitem__, default=None)
        return best if best and held[best] >= _NEARLY_ALL * len(wanted) * len(self.tables) else None

    def reads_earlier_tables(self, keys: Iterable[str]) -> bool:
        """Whether any of these clips' frame features are those that version 0.1.0 filed under `auto`."""
        wanted, tables = set(keys), filter(None, (self.statistics, *self.frames.values()))
        return any(
            (wanted & FeatureTable(table.earlier).keys()) - FeatureTable(table.folder).keys()
            for table in tables
            if table.earlier
        )

    def missing(self, clips: pd.DataFrame) -> list[Shard]:
        """The work left for clips that have been through `with_keys`."""
        if clips.empty:
            return []
        wanted = set(clips["_key"])
        stored = {table: table.problems(wanted) for table in self.tables}
        readable = clips[clips["_problem"] == ""].drop_duplicates("_key").sort_values(["_bytes", "_key"])
        # The segments of a file stay together, since it may have to be downloaded or decoded whole.
        paths = readable["path"]
        is_segmented = paths.isin(paths[readable.reindex(columns=["start"])["start"] > 0])
        is_shared = paths.duplicated(keep=False) & (is_segmented | paths.str.startswith(URL_STARTS))
        readable = readable.iloc[np.argsort(paths.where(is_shared, "").array, kind="stable")]
        by_need = defaultdict(list)
        for clip in Clip.of_rows(readable)[::-1]:
            if need := frozenset(table for table, keys in stored.items() if clip.key not in keys):
                by_need[need].append(clip)
        # By the whole corpus, so that a resumed job makes the same shards, and rounds as an unbroken one.
        smallest, largest = _SHARD_BYTES
        limit = min(max(readable["_bytes"].sum() / _SHARDS_WANTED, smallest), largest)
        return [Shard(part, need) for need, needy in by_need.items() for part in _cut(needy, limit)]

    def problems(self, clips: pd.DataFrame) -> pd.Series:
        """Once the clips are extracted, give "" for each usable one, and the reason for any other."""
        wanted = set(clips["_key"])
        stored = {key: why for table in self.tables for key, why in table.problems(wanted).items() if why}
        return clips["_key"].map(stored).astype("str").fillna(clips["_problem"])

    def bytes_needed(self, shards: list[Shard]) -> int:
        """Estimate what these shards add to the store, from the lengths of a sample of their clips."""
        clips = [clip for shard in shards for clip in shard.clips]
        if not self.shape or not clips:
            return 0
        seconds, sampled_bytes = 0.0, 1
        for clip in clips[:: -(-len(clips) // _ESTIMATE_CLIPS)] if self.frames else ():
            with suppress(BadClip, OSError):
                # A segment's bounds tell its length, and its recording may be a long download.
                is_timed = clip.end and not clip.perturbation
                seconds += (clip.bytes / 2 if is_timed else len(clip.read())) / SAMPLE_RATE
                sampled_bytes += clip.bytes
        values = 0.0
        for shard in shards:
            frames = sum(clip.bytes for clip in shard.clips) * seconds / sampled_bytes * FRAMES_A_SECOND
            values += (
                2
                * frames
                * sum(len(layers) for layers, table in self.frames.items() if table in shard.tables)
            )
            values += 4 * len(shard.clips) * 2 * (self.shape.depth + 1) * (self.statistics in shard.tables)
        return round(values * self.shape.width)


def plan_extraction(
    settings: EncoderSettings,
    store: Path,
    frame_sets: Callable[[tuple[int, ...]], list[tuple[int, ...]]] | None = None,
) -> Extraction:
    """Pin the encoders. Their revisions and the precision name the tables.

    `frame_sets` gives the sets of layers whose frames a head needs, for one of the settings' sets.
    """
    frames = (
        find_encoder(settings.frames, "frames", is_trusted=settings.trust_remote_code)
        if settings.frames
        else None
    )
    shape = frame_shape(frames) if frames else None
    layer_sets = settings.layer_sets(shape.depth) if shape else []
    speaker = None
    if settings.speaker and settings.speaker != FRAME_STATISTICS:
        speaker = find_encoder(settings.speaker, "speaker")
    # `at` gives each set of layers its table.
    kept: dict = dict.fromkeys(layer_sets if settings.keep == "frames" else ())
    kept |= {own: None for layers in layer_sets if frame_sets for own in frame_sets(layers)}
    return Extraction(
        store=store,
        precision=settings.precision,
        frame_encoder=frames,
        shape=shape,
        speaker_encoder=speaker,
        code=loaded_code(frames, speaker),
        frames=kept,
    ).at(settings.precision)


def with_keys(clips: pd.DataFrame, store: Path, remember: bool = True) -> pd.DataFrame:
    """Add `_key`, which names a clip's audio, its size in `_bytes`, and any `_problem` with its file."""
    files = fingerprints(clips["path"], store, remember).loc[clips["path"]].set_axis(clips.index)
    start, end = clips.reindex(columns=["start", "end"]).astype(float).to_numpy().T
    bounds = pd.DataFrame({"start": start, "end": end}, index=clips.index).fillna({"start": 0.0})
    is_segment = (bounds["start"] > 0) | bounds["end"].notna()
    keys = files["digest"].copy()
    keys[is_segment] = [digest(*row) for row in bounds[is_segment].assign(file=keys).itertuples(index=False)]
    if CHANNEL in clips:
        channels = clips[CHANNEL][keys != ""].dropna()
        keys[channels.index] = [digest(*row) for row in zip(keys[channels.index], channels, strict=True)]
    sizes = ((bounds["end"] - bounds["start"]) * 2 * SAMPLE_RATE).fillna(files["bytes"]).clip(upper=1e15)
    return clips.assign(_key=keys, _bytes=sizes.astype(int), _problem=files["problem"])


def require_space(folder: Path, needed: int, way_out: str) -> None:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        raise UserError(
            f"{folder} needs about {filesize.decimal(needed)}, but has {filesize.decimal(free)} free. "
            + way_out
        )


def _cut(clips: list[Clip], limit: float) -> Iterator[list[Clip]]:
    first = size = 0
    for end, clip in enumerate(clips, 1):
        size += clip.bytes
        if size >= limit or end - first == _SHARD_CLIPS or end == len(clips):
            yield clips[first:end]
            first, size = end, 0
