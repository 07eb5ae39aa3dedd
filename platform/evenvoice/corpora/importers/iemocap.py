"""IEMOCAP (Busso et al., 2008), split as in the fairness paper or by session."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from evenvoice import register
from evenvoice.corpora.importers.draft import Draft
from evenvoice.corpora.importers.layouts import find_within, read_lines, wrong_root
from evenvoice.corpora.importers.votes import EMOTION, category_columns
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.scales import SCALE_COLUMN, Scale
from evenvoice.corpora.spellings import gender_names
from evenvoice.corpora.splitting import places_within
from evenvoice.errors import UserError

SCALE = Scale(1, 5)
EVALUATIONS = "Session[0-9]/dialog/EmoEvaluation"
RATING = r"\s*(\d+(?:\.\d*)?)\s*"
# The letter in a dialogue's name tells who wore the markers. The speaker's letter is in the last field.
TURN = re.compile(rf"\[[^\]]*\]\s+((Ses\d+)\w+_([FM])\d+)\s+(\S+)\s+\[{RATING},{RATING},{RATING}\]")
# `xxx` (no majority) and `oth` (other) are no class.
CLASSES = (*("anger", "disgust", "excited", "fear", "frustration", "happy", "neutral", "sad", "surprise"),)


@register.importer("iemocap")
def import_iemocap(
    root: Path, *, split: Literal["paper", "sessions"] = "paper", seed: int = 0, encoding: str | None = None
) -> Draft:
    """`paper` splits each speaker's turns 7:1:2. `sessions` holds out the last two sessions."""
    sources = [
        path for folder in find_within([root], EVALUATIONS) for path in sorted(folder.glob("[!.]*.txt"))
    ]
    turns, unreadable = [], []
    for source in sources:
        session, lines = source.parents[2], read_lines(source, encoding)
        for row, line in lines[lines.str.match(r"\[\s*\d")].items():
            if turn := TURN.match(line):
                name, prefix, sex, category, *ratings = turn.groups()
                path = f"{session}/sentences/wav/{source.stem}/{name}.wav"
                turns.append((name, path, prefix + sex, sex, session.name, category, *map(float, ratings)))
            else:
                unreadable.append({"path": str(source), "row": row})
    if not turns:
        raise wrong_root(root, "IEMOCAP", "Session1/dialog/EmoEvaluation/ and Session1/sentences/wav/")

    clips = pd.DataFrame(
        turns, columns=["id", "path", "speaker", "gender", "session", EMOTION, *DEFAULT_TARGETS]
    )
    clips = clips.assign(**category_columns(EMOTION, clips[EMOTION].map({one[:3]: one for one in CLASSES})))
    labels = SCALE.to_labels(clips[list(DEFAULT_TARGETS)])
    clips[list(DEFAULT_TARGETS)] = labels.clip(-1, 1)
    clips[SCALE_COLUMN], clips["gender"] = str(SCALE), gender_names(clips["gender"])
    clips["split"] = _within_speakers(clips, seed) if split == "paper" else _by_session(clips, root)
    draft = Draft(clips, sources, is_published=True)
    draft.list_dropped(pd.DataFrame(unreadable), "the line is not a turn with three ratings")
    if clipped := (labels.abs() > 1).sum().sum():
        draft.notes.append(f"Ratings outside {SCALE} ({clipped}) are clipped to it.")
    if split == "paper":
        draft.notes.append("This is the paper's split. For unseen speakers, import with --split sessions.")
    return draft


def _within_speakers(clips: pd.DataFrame, seed: int) -> np.ndarray:
    place = places_within(clips["speaker"], clips["id"], seed)
    turns = clips.groupby("speaker")["id"].transform("size")
    return np.select([place < turns * 7 // 10, place < turns * 8 // 10], ["train", "valid"], "test")


def _by_session(clips: pd.DataFrame, root: Path) -> pd.Series:
    sessions = sorted(clips["session"].unique())
    if len(sessions) < 3:
        raise UserError(f"{root} has only {' and '.join(sessions)}. A split by session needs three or more.")
    return clips["session"].map({sessions[-1]: "test", sessions[-2]: "valid"}).fillna("train")
