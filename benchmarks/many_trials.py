"""Sweeps of 100 and 1,000 trials: whether each is in trials.csv and in MLflow, and the driver's memory.

    python benchmarks/many_trials.py

Each trial trains the pooled head for four epochs on stored synthetic features of 3,000 clips.
"""

import sqlite3
import tempfile
from pathlib import Path

import pandas as pd

from scale import write_corpus
from watching import watch

TEN = [step / 10 for step in range(1, 11)]
LOGGED = """
    SELECT tags.value FROM runs JOIN tags USING (run_uuid) JOIN latest_metrics USING (run_uuid)
    WHERE status = 'FINISHED' AND tags.key = 'trial' AND latest_metrics.key = 'test/ccc'
"""

with tempfile.TemporaryDirectory() as folder:
    overrides = [
        *write_corpus(Path(folder), 3000, "pooled"),
        "emotion.variants=fair_speaker",
        "emotion.epochs=4",
    ]
    overrides += [f"emotion.lambdas={TEN}", f"emotion.learning_rate={[step / 1000 for step in TEN]}"]
    for decays in TEN[:1], TEN:
        out = Path(folder, f"out{len(decays)}")
        command = ["run", "default", "--out", out, *overrides, f"emotion.weight_decay={decays}"]
        run, again = watch(*command), watch(*command)
        trials = pd.read_csv(out / "trials.csv", dtype=str).query("status == 'finished'")["trial"]
        logged = [key for (key,) in sqlite3.connect(out / "mlflow.db").execute(LOGGED)]
        assert sorted(logged) == sorted(trials) and len(trials) == 100 * len(decays)
        quarters = ", ".join(f"{run.driver_gb[len(run.driver_gb) * at // 4]:.2f}" for at in (1, 2, 3))
        print(f"{len(trials)} trials, all in trials.csv and MLflow: {run.seconds:.0f} s")
        print(f"  again, cached: {again.seconds:.1f} s")
        print(f"  driver: {quarters} GB at the quarters, {max(run.driver_gb):.2f} GB at most", flush=True)
