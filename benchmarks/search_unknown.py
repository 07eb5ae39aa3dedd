"""The false-alarm rate that real strangers get from the index, against the rate that was asked for.

    python benchmarks/search_unknown.py [EMBEDDINGS] [--draws 10] [--enrolled 134 200] [--validation]

The file needs `train`, `enroll` and `query` splits. Each draw enrols some of the test speakers,
calibrates on the queries of 134 others, and searches with the rest's. With `--validation`, 402 of the
training speakers take the test speakers' place. A rate that the index refuses to promise is left out.
`plain cosines` is the same index without its normalisation against the training speakers.

With `--household`, 15 speakers of each real set are enrolled, and other speakers of each set calibrate.
"""

import argparse
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from evenvoice import speaker_index
from evenvoice.errors import UserError
from evenvoice.index.training import Training
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.embeddings import Embeddings, read_embeddings
from search_galleries import REAL

CALIBRATION_SPEAKERS, VALIDATION_SPEAKERS = 134, 402
HOUSEHOLD = 15


def validation_clips(training: Embeddings, rng: np.random.Generator) -> Embeddings:
    clips = training.take(rng.permutation(len(training)))
    names, counts = np.unique(clips.speakers, return_counts=True)
    held_out = np.isin(clips.speakers, rng.choice(names[counts > 3], VALIDATION_SPEAKERS, replace=False))
    enrols = pd.Series(clips.speakers).groupby(clips.speakers).cumcount() < 3
    return replace(clips, splits=np.where(held_out, np.where(enrols, "enroll", "query"), "train"))


def one_draw(clips: Embeddings, enrolled: int, empty: Path, rng: np.random.Generator) -> Iterator[tuple]:
    enrolment, queries = (clips.take(clips.splits == name) for name in ("enroll", "query"))
    parts = np.split(
        rng.permutation(np.unique(enrolment.speakers)), [enrolled, enrolled + CALIBRATION_SPEAKERS]
    )
    known, calibration, strangers = (queries.take(np.isin(queries.speakers, part)) for part in parts)
    enrolment = enrolment.take(np.isin(enrolment.speakers, parts[0]))
    plain = patch.object(Training, "commonness", lambda _, rows: np.zeros(len(rows), np.float32))
    for suffix, scoring in {"": nullcontext(), ", plain cosines": plain}.items():
        with tempfile.TemporaryDirectory() as scratch, scoring:
            built = speaker_index.add(folder := shutil.copytree(empty, Path(scratch, "index")), enrolment)
            indexes = {"as built": built, "calibrated": speaker_index.calibrate(folder, calibration)}
            for (name, index), asked in product(indexes.items(), (0.01, 0.02, 0.05)):
                with suppress(UserError):
                    found = [answers(index, clips, asked) for clips in (known, strangers)]
                    yield enrolled, name + suffix, asked, *rates(known, strangers, *found)


def emptied_index(clips: Embeddings, folder: Path) -> Path:
    """An index with its training clips and no entries, which the draws share."""
    first = clips.take(np.flatnonzero(clips.splits == "enroll")[:1])
    speaker_index.build(folder, first, clips.take(clips.splits == "train"), overwrite=True)
    speaker_index.remove(folder, first.speakers[0])
    return folder


def answers(index: SpeakerIndex, clips: Embeddings, asked: float) -> np.ndarray:
    return index.names(index.search(clips.vectors, 1, false_alarms=asked).rows[:, 0])


def rates(known: Embeddings, strangers: Embeddings, found: np.ndarray, mistaken: np.ndarray) -> list[float]:
    alarms = pd.Series(mistaken != "")
    return [alarms.groupby(strangers.speakers).mean().mean(), alarms.mean(), (found == known.speakers).mean()]


def households(sets: dict[str, Embeddings], rng: np.random.Generator) -> Iterator[tuple]:
    for home, clips in sets.items():
        clips = clips.take(rng.permutation(len(clips)))
        names, counts = np.unique(clips.speakers, return_counts=True)
        at_home = np.isin(clips.speakers, rng.choice(names[counts > 3], HOUSEHOLD, replace=False))
        enrols = (pd.Series(clips.speakers).groupby(clips.speakers).cumcount() < 3).to_numpy()
        others = rng.permutation(np.unique(clips.speakers[~at_home]))
        is_public = np.isin(clips.speakers, others[: max(len(others) // 2, 19)])
        known, strangers = clips.take(at_home & ~enrols), clips.take(~at_home & ~is_public)
        with tempfile.TemporaryDirectory() as folder:
            speaker_index.build(folder, replace(clips.take(at_home & enrols), splits=None))
            for public, speech in (sets | {home: clips.take(is_public)}).items():
                index = speaker_index.calibrate(folder, speech)
                found = [answers(index, queries, 0.05) for queries in (known, strangers)]
                yield home, public, 0.05, *rates(known, strangers, *found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", type=Path, nargs="?", default=REAL)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--enrolled", type=int, nargs="+", default=[134, 200])
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--household", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    rows, draws = [], map(np.random.default_rng, range(arguments.draws))
    if arguments.household:
        sets = {
            path.stem: read_embeddings(path) for path in sorted(arguments.embeddings.parent.glob("*.npz"))
        }
        rows, columns = [row for rng in draws for row in households(sets, rng)], ["household", "calibration"]
    else:
        clips, columns = read_embeddings(arguments.embeddings), ["enrolled", "index"]
        if arguments.validation:
            clips = validation_clips(clips.take(clips.splits == "train"), np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder:
            empty = emptied_index(clips, Path(folder))
            for rng, enrolled in product(draws, arguments.enrolled):
                rows += one_draw(clips, enrolled, empty, rng)
    columns += ["asked", "alarms by stranger", "alarms by clip", "identified"]
    print(pd.DataFrame(rows, columns=columns).groupby(columns[:3]).mean().round(4).to_string())


if __name__ == "__main__":
    main()
