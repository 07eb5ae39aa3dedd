"""What the index's commands read: embeddings, or audio that goes through a speaker encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice.corpora.audio import BadClip, read_clip
from evenvoice.corpora.manifest import read_manifest
from evenvoice.encoders.checkpoints import Checkpoint, locate
from evenvoice.errors import UserError
from evenvoice.index.clips import Clips, clips_of, read_clips
from evenvoice.progress import progress
from evenvoice.store.embeddings import Embeddings

Source = Embeddings | str | Path | Sequence[str | Path]
"""Embeddings, one `.npz` file, manifests, or audio files."""

_MANIFESTS = (".csv", ".tsv", ".parquet")
_CLIPS_A_BATCH = 32


@dataclass(frozen=True)
class Reader:
    encoder: Checkpoint | None

    def read(self, source: Source, speaker: str | None = None) -> Clips:
        """`speaker` says that all the clips are by this one."""
        if speaker == "":
            raise UserError("The speaker's name is empty. Give one.")
        if isinstance(source, Embeddings):
            clips = clips_of(source)
        elif is_audio(source):
            clips = clips_of(self._embed(_listing(_paths(source))), str(_paths(source)[0]))
        else:
            clips = read_clips(_paths(source)[0])
        return clips.by(speaker) if speaker else clips

    def _embed(self, listing: pd.DataFrame) -> Embeddings:
        checkpoint = self._unchanged_encoder(listing["path"].iloc[0])
        # torch and transformers take seconds to import, which a search with embeddings should not cost.
        from evenvoice.encoders.speakers import load_speaker_encoder
        from evenvoice.hardware import best_device

        encoder, vectors = load_speaker_encoder(checkpoint, best_device(), "auto"), []
        clips = listing.astype(object).where(listing.notna(), None).to_dict("records")
        with progress("Embedding clips", len(clips)) as show:
            for start in range(0, len(clips), _CLIPS_A_BATCH):
                batch = clips[start : start + _CLIPS_A_BATCH]
                vectors.append(encoder.embed([_wave(clip) for clip in batch]))
                show(start + len(batch))
        speakers, splits = (
            listing[name].to_numpy() if name in listing else None for name in ("speaker", "split")
        )
        return Embeddings(listing["id"].to_numpy(), np.concatenate(vectors), speakers, splits)

    def _unchanged_encoder(self, first_path: str) -> Checkpoint:
        if self.encoder is None:
            raise UserError(
                f"{first_path} is taken for audio, but the index records no speaker encoder. "
                "Give an .npz file of embeddings, or build the index with --encoder."
            )
        if Path(self.encoder.name).is_absolute() and locate(self.encoder.name) != self.encoder:
            raise UserError(
                f"The model in {self.encoder.name} has changed since the index was built, so its embeddings "
                "would not match. Restore the model, or build the index again."
            )
        return self.encoder


def is_audio(source: Source) -> bool:
    if isinstance(source, Embeddings):
        return False
    paths = _paths(source)
    if len(paths) > 1 and (files := [path for path in paths if path.suffix.lower() == ".npz"]):
        raise UserError(f"{files[0]} cannot be given with other files. Give one .npz file at a time.")
    return paths[0].suffix.lower() not in (".npz", ".npy")


def _paths(source: str | Path | Sequence[str | Path]) -> list[Path]:
    paths = [Path(path).expanduser() for path in ([source] if isinstance(source, str | Path) else source)]
    if not paths:
        raise UserError("No file is given. Name an .npz file of embeddings, a manifest or audio files.")
    if missing := [path for path in paths if not path.is_file()]:
        raise UserError(f"There is no file {missing[0]}. Name an .npz file, a manifest or audio files.")
    return paths


def _listing(paths: list[Path]) -> pd.DataFrame:
    if all(path.suffix.lower() in _MANIFESTS for path in paths):
        return read_manifest(paths)
    names = list(dict.fromkeys(map(str, paths)))
    return pd.DataFrame({"id": names, "path": names})


def _wave(clip: dict) -> np.ndarray:
    try:
        return read_clip(Path(clip["path"]), clip.get("start"), clip.get("end"))
    except (BadClip, OSError) as error:
        raise UserError(f"The clip {clip['id']!r} at {clip['path']} cannot be used: {error}.") from error
