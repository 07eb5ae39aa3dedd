"""Kaldi data folders. The commands that `wav.scp` may hold are never run."""

from pathlib import Path

import pandas as pd

from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.layouts import read_list, wrong_root
from evenvoice.corpora.manifest import SPLITS, absolute_paths, typed_clips
from evenvoice.corpora.spellings import gender_names, speaker_names, splits_and_test_sets
from evenvoice.corpora.tables import refuse_rows

RECORDINGS = "wav.scp"
NOT_FILES = {
    r"^\||\|$": "wav.scp gives a command, which is never run; write its output to a file",
    r":\d+$": "wav.scp points into an archive; write the recording to a file",
}


def import_kaldi(root: Path, *, audio: Path | None = None, seed: int = 0) -> Draft:
    """One data folder, split by speaker, or several named for their splits, such as `train` and `dev`.

    Relative paths start from `audio`, or else from the nearest folder at or above `root` that has them.
    """
    draft = Draft(pd.DataFrame())
    if (root / RECORDINGS).is_file():
        draft.clips = _utterances(root, draft.sources).reset_index(drop=True)
    else:
        names = pd.Series(sorted(path.parent.name for path in root.glob(f"*/{RECORDINGS}")), dtype="str")
        splits, test_sets = splits_and_test_sets(names)
        if not (is_split := splits.isin(SPLITS)).any():
            raise wrong_root(
                root, "a Kaldi corpus", f"{RECORDINGS}, or train/{RECORDINGS} and test/{RECORDINGS}"
            )
        parts = [
            _utterances(root / name, draft.sources).assign(split=splits[at], test_set=test_sets[at])
            for at, name in names[is_split].items()
        ]
        draft.clips = pd.concat(parts, ignore_index=True).astype({"test_set": "str"})
        for name in names[~is_split]:
            left_out = _utterances(root / name, draft.sources)[["id", "path"]]
            draft.list_dropped(left_out, f"its folder {name} names no split")
    draft.drop(draft.clips["path"].isna(), f"the recording is not in {RECORDINGS}")
    for pattern, reason in NOT_FILES.items():
        draft.drop(draft.clips["path"].str.contains(pattern), reason)
    paths = draft.clips["path"]
    draft.clips = draft.clips.assign(path=absolute_paths(paths, audio or _recipe_folder(root, paths)))
    draft.complete_split(seed)
    return draft


def _utterances(folder: Path, sources: list[Path]) -> pd.DataFrame:
    def read(name: str, *columns: str) -> pd.DataFrame:
        table = read_list(folder / name, *columns)
        problem = "is also in an earlier row. Remove one."
        refuse_rows(table, table[columns[0]].duplicated(), columns[0], folder / name, problem)
        sources.append(folder / name)
        return table

    def lookup(name: str, key: str, value: str) -> pd.Series:
        return read(name, key, value).set_index(key)[value]

    if (folder / "segments").is_file():
        segments = read("segments", "id", "recording", "start", "end")
        # A channel may follow the end, and an end of -1 is the recording's.
        ends = segments["end"].str.replace(r"\s.*", "", regex=True)
        clips = typed_clips(
            segments.assign(end=ends.mask(ends.str.fullmatch(r"-1(\.0*)?"))), folder / "segments"
        )
        clips["path"] = clips.pop("recording").map(lookup(RECORDINGS, "recording", "path")).astype("str")
    else:
        clips = read(RECORDINGS, "id", "path")
    if (folder / "utt2spk").is_file():
        speakers = clips["id"].map(lookup("utt2spk", "id", "speaker")).astype("str")
        # Where speakers are unknown, Kaldi has each utterance stand for its own.
        if not speakers.eq(clips["id"]).all():
            clips["speaker"] = speaker_names(speakers)
        if (folder / "spk2gender").is_file():
            clips["gender"] = gender_names(speakers.map(lookup("spk2gender", "speaker", "gender")))
    return clips


def _recipe_folder(root: Path, paths: pd.Series) -> Path:
    """Kaldi's relative paths start where the recipe ran, usually two folders up."""
    relative = paths[~paths.str.startswith("/")].head(100)
    holders = (
        folder for folder in (root, *root.parents) if any((folder / path).is_file() for path in relative)
    )
    return next(holders, root)
