"""The feature store: each clip's arrays in memory-mappable Arrow shards, filed by the clip's content."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from evenvoice.errors import UserError
from evenvoice.store.atomic import replacing
from evenvoice.store.digests import digest

FORMAT = "v1"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FeatureTable:
    """One kind of array from one encoder at one setting. Shards never change, so jobs can share a table."""

    folder: Path

    @classmethod
    def within(cls, store: Path, kind: str, *settings: object) -> "FeatureTable":
        return cls(store / FORMAT / f"{kind}-{digest(*settings)[:16]}")

    def write(self, clips: Mapping[str, np.ndarray | str]) -> None:
        """Add a shard. A clip has a 2-D array, or the reason why it has none."""
        arrays = [clip for clip in clips.values() if isinstance(clip, np.ndarray)]
        sizes = [0 if isinstance(clip, str) else clip.size for clip in clips.values()]
        values = np.concatenate(arrays, axis=None) if arrays else np.empty(0, np.float32)
        shard = pa.record_batch(
            {
                "key": list(clips),
                "problem": [clip if isinstance(clip, str) else "" for clip in clips.values()],
                "rows": [0 if isinstance(clip, str) else len(clip) for clip in clips.values()],
                "values": pa.LargeListArray.from_arrays(np.cumsum([0, *sizes]), values),
            }
        )
        with (
            replacing(self.folder / f"{digest(list(clips))}.arrow") as draft,
            pa.ipc.new_file(str(draft), shard.schema) as writer,
        ):
            writer.write(shard)

    def problems(self) -> dict[str, str]:
        """Every stored clip's key, with "" or the reason why it has no array."""
        return {
            key: problem
            for shard in self._shards()
            for key, problem in zip(shard["key"].to_pylist(), shard["problem"].to_pylist(), strict=True)
        }

    def read(self, keys: Sequence[str]) -> list[np.ndarray]:
        """Read-only views of the files. Nothing is loaded until it is used."""
        wanted, found = set(keys), {}
        for shard in self._shards():
            values, offsets = shard["values"].values.to_numpy(), shard["values"].offsets.to_numpy()
            for at, (key, rows) in enumerate(
                zip(shard["key"].to_pylist(), shard["rows"].to_pylist(), strict=True)
            ):
                if rows and key in wanted:
                    found[key] = values[offsets[at] : offsets[at + 1]].reshape(rows, -1)
        if len(found) < len(wanted):
            raise UserError(
                f"{self.folder} lacks {len(wanted) - len(found)} clips. "
                "On a cluster, store.path must be on a volume that all nodes share."
            )
        return [found[key] for key in keys]

    def _shards(self) -> Iterator[pa.RecordBatch]:
        for path in sorted(self.folder.glob("*.arrow")):
            try:
                with pa.memory_map(str(path)) as file:
                    shard = pa.ipc.open_file(file).get_batch(0)
            except pa.ArrowInvalid:
                log.warning("%s is damaged and is ignored. Its clips are extracted again when needed.", path)
            else:
                yield shard


@dataclass(frozen=True)
class _ChosenLayers(Sequence[np.ndarray]):
    """Picks the layers when a clip is asked for, so that a large corpus stays in the files."""

    statistics: list[np.ndarray]
    layers: list[int]

    def __len__(self) -> int:
        return len(self.statistics)

    def __getitem__(self, clip: int) -> np.ndarray:  # type: ignore[override]  # No slices.
        return self.statistics[clip].take(self.layers, axis=0).reshape(1, -1)


@dataclass(frozen=True, kw_only=True)
class StoredFeatures:
    """Where a list of clips has its frame encoder's outputs."""

    keys: Sequence[str]
    statistics: FeatureTable
    frames: Mapping[tuple[int, ...], FeatureTable]

    def read(self, layers: tuple[int, ...], pooled: bool) -> Sequence[np.ndarray]:
        """A row a frame, or if `pooled` one row of the layers' means and standard deviations."""
        if pooled:
            return _ChosenLayers(self.statistics.read(self.keys), list(layers))
        return self.frames[layers].read(self.keys)
