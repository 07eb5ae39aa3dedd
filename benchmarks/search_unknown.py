"""The false-alarm rate that real strangers get from the index, against the rate that was asked for.

    python benchmarks/search_unknown.py [EMBEDDINGS] [--draws 10] [--enrolled 134 200] [--validation]

The file needs `train`, `enroll` and `query` splits. Each draw enrols some of the test speakers,
calibrates on the queries of 134 others, and searches with the rest's. With `--validation`, 402 of the
training speakers take the test speakers' place. A rate that the index refuses to promise is left out.
`normalised` is the same rule on scores after adaptive normalisation, which the index does not use.

With `--household`, 15 speakers of each real set are enrolled, and other speakers of each set calibrate.
"""

import argparse
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice import speaker_index
from evenvoice.errors import UserError
from evenvoice.index.strangers import Strangers
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.embeddings import Embeddings, read_embeddings
from evenvoice.store.vectors import unit_rows
from search_galleries import REAL

CALIBRATION_SPEAKERS, VALIDATION_SPEAKERS = 134, 402
HOUSEHOLD, CLOSEST_IN_COHORT = 15, 100


def validation_clips(training: Embeddings, rng: np.random.Generator) -> Embeddings:
    clips = training.take(rng.permutation(len(training)))
    names, counts = np.unique(clips.speakers, return_counts=True)
    held_out = np.isin(clips.speakers, rng.choice(names[counts > 3], VALIDATION_SPEAKERS, replace=False))
    enrols = pd.Series(clips.speakers).groupby(clips.speakers).cumcount() < 3
    return replace(clips, splits=np.where(held_out, np.where(enrols, "enroll", "query"), "train"))


def one_draw(clips: Embeddings, enrolled: int, empty: Path, rng: np.random.Generator) -> Iterator[tuple]:
    training, enrolment, queries = (clips.take(clips.splits == name) for name in ("train", "enroll", "query"))
    parts = np.split(
        rng.permutation(np.unique(enrolment.speakers)), [enrolled, enrolled + CALIBRATION_SPEAKERS]
    )
    known, calibration, strangers = (queries.take(np.isin(queries.speakers, part)) for part in parts)
    enrolment = enrolment.take(np.isin(enrolment.speakers, parts[0]))
    with tempfile.TemporaryDirectory() as scratch:
        built = speaker_index.add(folder := shutil.copytree(empty, Path(scratch, "index")), enrolment)
        indexes = {"as built": built, "calibrated": speaker_index.calibrate(folder, calibration)}
    normalised = Normalised(built, training)
    for (name, index), asked in product(indexes.items(), (0.01, 0.02, 0.05)):
        with suppress(UserError):
            found = [answers(index, clips, asked) for clips in (known, strangers)]
            yield enrolled, name, asked, *rates(known, strangers, *found)
            bar = normalised.threshold(
                calibration if index is not built else enrolment, asked, index is built
            )
            found = [
                np.where(score > bar, best, "") for best, score in map(normalised.best, (known, strangers))
            ]
            yield enrolled, f"{name}, normalised", asked, *rates(known, strangers, *found)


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


class Normalised:
    """A score less the mean of each side's best scores against a cohort, over their standard deviation."""

    def __init__(self, index: SpeakerIndex, training: Embeddings) -> None:
        self._index, self._whitened = index, index.contents.gallery.whitener.queries
        cohort = pd.DataFrame(unit_rows(training.vectors)).groupby(training.speakers).mean()
        self._cohort = self._whitened(cohort.to_numpy(np.float32))
        self._entries = self._moments(next(index.contents.gallery.scored_vectors()))

    def best(self, clips: Embeddings, excluding_own: bool = False) -> tuple[np.ndarray, np.ndarray]:
        rows, scores = self._index.search(clips.vectors, 2)
        places = np.arange(len(rows)), (self._index.names(rows[:, 0]) == clips.speakers) * int(excluding_own)
        sides = self._moments(self._whitened(unit_rows(clips.vectors))), self._entries[:, rows[places]]
        return self._index.names(rows[places]), sum((scores[places] - mean) / sd for mean, sd in sides) / 2

    def threshold(self, clips: Embeddings, asked: float, stand_ins: bool) -> float:
        scores, size = self.best(clips, excluding_own=True)[1], len(self._index)
        shares = 1 / pd.Series(scores).groupby(clips.speakers).transform("size").to_numpy()
        return Strangers(scores, scores, np.full(len(scores), size), shares).threshold(asked, size, stand_ins)

    def _moments(self, vectors: np.ndarray) -> np.ndarray:
        closest = np.partition(vectors @ self._cohort.T, -CLOSEST_IN_COHORT)[:, -CLOSEST_IN_COHORT:]
        return np.stack([closest.mean(axis=1), closest.std(axis=1)])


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
