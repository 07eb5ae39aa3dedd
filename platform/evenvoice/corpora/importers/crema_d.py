"""CREMA-D (Cao et al., 2014), with its acted emotions, and labels derived from the listeners' votes."""

from pathlib import Path

import pandas as pd

from evenvoice import register
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.votes import EMOTION, category_columns, majority, share_columns
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.sndfile import is_lfs_pointer
from evenvoice.corpora.tables import numbers, read_table, refuse_rows
from evenvoice.errors import UserError

AUDIO = "AudioWAV"
ACTORS = "VideoDemographics.csv"
VOTES = "processedResults/tabulatedVotes.csv"
# Russell and Mehrabian's (1977) ratings of the emotion words, with neutral put at the origin.
VOTE_POINTS = pd.DataFrame.from_dict(
    {
        "a": (-0.51, 0.59, 0.25),
        "d": (-0.60, 0.35, 0.11),
        "f": (-0.64, 0.60, -0.43),
        "h": (0.81, 0.51, 0.46),
        "n": (0.0, 0.0, 0.0),
        "s": (-0.63, -0.27, -0.33),
    },
    orient="index",
    columns=list(DEFAULT_TARGETS),
)
SPLIT_BY_LAST_DIGIT = {1: "test", 4: "test", 7: "test", 2: "valid", 8: "valid"}
MISNAMED_FILES = {"1040_ITH_SAD_X": "1040_ITH_SAD_XX"}
# A vote is the first letter of its class, and a clip's name has the first three.
CLASSES = ("anger", "disgust", "fear", "happy", "neutral", "sad")
ACTOR_COLUMNS = ["speaker", "gender", "split", "age", "race", "ethnicity"]


@register.importer("crema-d")
def import_crema_d(root: Path, *, encoding: str | None = None) -> Draft:
    """Splits and labels do not depend on which clips' audio is present."""
    absent = [name for name in (AUDIO, ACTORS, VOTES) if not (root / name).exists()]
    if absent:
        raise UserError(
            f"{root} is not CREMA-D's top folder: it lacks {', '.join(absent)}. "
            f"Give the folder that holds {AUDIO}, {ACTORS} and {VOTES}."
        )
    clips = _labels(root / VOTES, encoding)
    clips["path"] = clips["id"].map(_audio_files(root.resolve() / AUDIO))
    if clips["path"].isna().all():
        raise UserError(f"{root / AUDIO} has no clips such as 1001_IEO_NEU_XX.wav. Put the audio there.")
    _refuse_lfs_pointers([Path(path) for path in clips["path"].dropna()])
    clips["speaker"] = clips["id"].str[:4]
    actors = _actors(root / ACTORS, encoding)
    unlisted = sorted(set(clips["speaker"]) - set(actors["speaker"]))
    if unlisted:
        raise UserError(f"{root / ACTORS} lacks actor {unlisted[0]}. Restore the corpus's own file.")
    clips = clips.merge(actors[ACTOR_COLUMNS], on="speaker")
    note = f"For the six acted emotions, run with 'data.targets=[{EMOTION}]'."
    return Draft(clips, [root / VOTES, root / ACTORS], [note], is_published=True)


def _audio_files(folder: Path) -> dict[str, str]:
    return {MISNAMED_FILES.get(path.stem, path.stem): str(path) for path in sorted(folder.glob("*.wav"))}


def _refuse_lfs_pointers(paths: list[Path]) -> None:
    pointers = [path for path in paths if path.stat().st_size < 1024 and is_lfs_pointer(path.read_bytes())]
    if pointers:
        raise UserError(
            f"{pointers[0]} is a Git LFS pointer in place of the real file ({len(pointers):,} in all). "
            "Run `git lfs install` and `git lfs pull` in the corpus's folder."
        )


def _actors(path: Path, encoding: str | None) -> pd.DataFrame:
    _refuse_lfs_pointers([path])
    actors = read_table(path, ("actorid", "age", "sex", "race", "ethnicity"), encoding=encoding)
    actors = actors.sort_values("actorid")
    return actors.assign(
        speaker=actors["actorid"],
        gender=actors["sex"].str.lower(),
        race=actors["race"].mask(actors["race"] == "Unknown"),
        split=(actors.groupby("sex").cumcount() % 10).map(SPLIT_BY_LAST_DIGIT).fillna("train"),
    )


def _labels(path: Path, encoding: str | None) -> pd.DataFrame:
    _refuse_lfs_pointers([path])
    table = read_table(path, ("filename", *VOTE_POINTS.index), unnamed="rating", encoding=encoding)
    if "rating" not in table:
        raise UserError(f"{path} lacks its unnamed first column. Restore the corpus's own file.")
    # The first digit tells what listeners were given: 1 the voice, 2 the face, 3 both.
    voice = table[numbers(table, "rating", path) // 100_000 == 1]
    votes = pd.DataFrame({emotion: numbers(voice, emotion, path) for emotion in VOTE_POINTS.index})
    labels = votes.div(votes.sum(axis=1), axis=0) @ VOTE_POINTS
    problem = "has no usable votes. Restore the corpus's own file."
    refuse_rows(voice, labels.isna().any(axis=1), "filename", path, problem)
    acted = voice["filename"].str[9:12].str.lower().map({name[:3]: name for name in CLASSES})
    votes = votes.rename(columns={name[0]: name for name in CLASSES})
    return labels.assign(
        id=voice["filename"],
        **category_columns(EMOTION, acted),
        **category_columns("voted_emotion", majority(votes)),
        **share_columns(votes),
    )
