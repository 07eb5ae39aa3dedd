"""The false-alarm rate that real strangers get from the index, against the rate that was asked for.

    python benchmarks/search_unknown.py [EMBEDDINGS.npz] [--draws 10]

The file needs `train`, `enroll` and `query` splits. Each draw enrols a third of the test speakers,
calibrates on another third's queries, and searches with the last third's.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from evenvoice import speaker_index
from evenvoice.store.embeddings import read_embeddings
from search_galleries import REAL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("embeddings", type=Path, nargs="?", default=REAL)
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    clips, rows = read_embeddings(arguments.embeddings), []
    training, enrolment, queries = (clips.take(clips.splits == name) for name in ("train", "enroll", "query"))
    for draw in range(arguments.draws):
        thirds = np.array_split(np.random.default_rng(draw).permutation(np.unique(enrolment.speakers)), 3)
        known, calibration, strangers = (queries.take(np.isin(queries.speakers, third)) for third in thirds)
        with tempfile.TemporaryDirectory() as folder:
            built = speaker_index.build(
                folder, enrolment.take(np.isin(enrolment.speakers, thirds[0])), training
            )
            indexes = {"as built": built, "calibrated": speaker_index.calibrate(folder, calibration)}
            for name, index in indexes.items():
                for asked in 0.01, 0.05:
                    alarms = (index.search(strangers.vectors, 1, false_alarms=asked).rows >= 0).mean()
                    found = index.names(index.search(known.vectors, 1, false_alarms=asked).rows[:, 0])
                    rows.append((name, asked, alarms, alarms / asked, (found == known.speakers).mean()))
    table = pd.DataFrame(rows, columns=["index", "asked", "false alarms", "ratio", "identified"])
    print(table.groupby(["index", "asked"]).mean().round(3))


if __name__ == "__main__":
    main()
