"""The false-alarm rate that real strangers get from the index, against the rate that was asked for.

    python benchmarks/search_unknown.py [EMBEDDINGS] [--draws 10] [--enrolled 134 200] [--validation]

The file needs `train`, `enroll` and `query` splits. Each draw enrols some of the test speakers,
calibrates on the queries of 134 others, and searches with the rest's. With `--validation`, 402 of the
training speakers take the test speakers' place. A rate that the index refuses to promise is left out.
"""

import argparse
import logging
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
from evenvoice.store.embeddings import Embeddings, read_embeddings
from search_galleries import REAL

CALIBRATION_SPEAKERS, VALIDATION_SPEAKERS = 134, 402


def validation_clips(training: Embeddings, rng: np.random.Generator) -> Embeddings:
    clips = training.take(rng.permutation(len(training)))
    names, counts = np.unique(clips.speakers, return_counts=True)
    held_out = np.isin(clips.speakers, rng.choice(names[counts > 3], VALIDATION_SPEAKERS, replace=False))
    enrols = pd.Series(clips.speakers).groupby(clips.speakers).cumcount() < 3
    return replace(clips, splits=np.where(held_out, np.where(enrols, "enroll", "query"), "train"))


def one_draw(clips: Embeddings, enrolled: int, rng: np.random.Generator) -> Iterator[tuple]:
    training, enrolment, queries = (clips.take(clips.splits == name) for name in ("train", "enroll", "query"))
    parts = np.split(
        rng.permutation(np.unique(enrolment.speakers)), [enrolled, enrolled + CALIBRATION_SPEAKERS]
    )
    known, calibration, strangers = (queries.take(np.isin(queries.speakers, part)) for part in parts)
    with tempfile.TemporaryDirectory() as folder:
        built = speaker_index.build(folder, enrolment.take(np.isin(enrolment.speakers, parts[0])), training)
        indexes = {"as built": built, "calibrated": speaker_index.calibrate(folder, calibration)}
        for (name, index), asked in product(indexes.items(), (0.01, 0.02, 0.05)):
            with suppress(UserError):
                alarms = pd.Series(index.search(strangers.vectors, 1, false_alarms=asked).rows[:, 0] >= 0)
                found = index.names(index.search(known.vectors, 1, false_alarms=asked).rows[:, 0])
                by_stranger = alarms.groupby(strangers.speakers).mean().mean()
                yield enrolled, name, asked, by_stranger, alarms.mean(), (found == known.speakers).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", type=Path, nargs="?", default=REAL)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--enrolled", type=int, nargs="+", default=[134, 200])
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    clips, rows = read_embeddings(arguments.embeddings), []
    for enrolled, draw in product(arguments.enrolled, range(arguments.draws)):
        rng = np.random.default_rng(draw)
        drawn = validation_clips(clips.take(clips.splits == "train"), rng) if arguments.validation else clips
        rows += one_draw(drawn, enrolled, rng)
    columns = ["enrolled", "index", "asked", "alarms by stranger", "alarms by clip", "identified"]
    print(pd.DataFrame(rows, columns=columns).groupby(columns[:3]).mean().round(4).to_string())


if __name__ == "__main__":
    main()
