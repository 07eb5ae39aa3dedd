"""Each way to use `evenvoice calibrate`, on one variant of a finished sweep with speakers and clusters.

    python benchmarks/calibration.py RUN [VARIANT]

Every seed is calibrated by its own validation predictions. The clips arrive in a seeded random order, and
each test speaker's first 16 are the rated ones. No way is scored on those.
"""

import sys
from pathlib import Path

import pandas as pd

from evenvoice.audit import audit
from evenvoice.calibration import calibrate
from evenvoice.results.folder import RunFolder

RATED = 16


def tables(folder, sweep, trial):
    clips, saved = folder.read_clips(), folder.arrays(trial, "predictions")
    for split in "valid", "test":
        own = clips.loc[clips["split"] == split, ["id", "speaker", "cluster", *sweep.targets]]
        predicted = {f"{name}_pred": saved[split][:, at] for at, name in enumerate(sweep.targets)}
        yield own.assign(**predicted, rating_scale="-1 to 1").sample(frac=1, random_state=0)


def ways(valid, test, rated):
    yield "uncalibrated", test
    unnamed = (table.drop(columns="speaker") for table in (test, valid))
    yield "pseudo-speakers", calibrate(*unnamed).table.assign(speaker=test["speaker"])
    yield "speakers", calibrate(test, valid).table
    # Test sets are calibrated apart from each other.
    yield "each speaker alone", calibrate(test.assign(test_set=test["speaker"]), valid).table
    yield "one clip at a time", calibrate(test, valid, in_order=True).table
    yield f"speakers, {RATED} rated clips", calibrate(test, valid, rated=rated).table


def main(run, variant="baseline"):
    folder, rows = RunFolder(Path(run)), []
    sweep = folder.read_sweep()
    for trial in (one for one in sweep.chosen("emotion") if one.name == variant):
        valid, test = tables(folder, sweep, trial)
        rated = test.groupby("speaker").head(RATED)
        for way, table in ways(valid, test, rated):
            found = audit(table.drop(index=rated.index), by=["speaker"])
            own = found.discrimination["speaker"]
            figures = {"CCC": found.ccc, "residual D": own.residuals, "floor": own.residual_floor}
            rows.append({"way": way} | {name: figure["mean"].value for name, figure in figures.items()})
    print(pd.DataFrame(rows).groupby("way", sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
