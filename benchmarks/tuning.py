"""What a search gains on real speech, for each of three search seeds.

    python benchmarks/tuning.py grid KEY=VALUE...     a search against a grid of 64 settings
    python benchmarks/tuning.py stock KEY=VALUE...    30 settings × 10 λ against a plain Tune script
    python benchmarks/tuning.py obae KEY=VALUE...     obAE with a searched schedule, its defaults and `nested`

The settings name the corpus, its encoder and a store that holds its features, or for `obae` the embeddings.
There is one worker. Times are CPU seconds from Tune's first result on, so no side counts its start-up.
MLflow, the report and the bundles are turned off, since a plain script has none of them.
"""

import gc
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from unittest import mock

import numpy as np
import psutil
from ray import tune

from evenvoice import pipeline
from evenvoice.config.reading import keys_and_values
from evenvoice.runtime.ray.session import connected
from evenvoice.runtime.settings import RaySettings

SEEDS = 0, 1, 2
RANGES = {
    "learning_rate": (1e-4, 1e-2),
    "weight_decay": (1e-3, 1),
    "dropout": (0, 0.6),
    "input_dropout": (0, 0.6),
}
DRAWN = {name: {"loguniform" if low else "uniform": [low, high]} for name, (low, high) in RANGES.items()}
GRID_POINTS = {"learning_rate": 4, "weight_decay": 2, "dropout": 2, "input_dropout": 4}
LAMBDAS = 0.05, 8
WITHIN = 0.002


class Reached(Exception):
    pass


class Meter(tune.Callback):
    """Counts the workers' and the driver's CPU seconds, and may end the run at a finished trial's score."""

    def __init__(self, target=np.inf):
        self._target, self._readings = target, defaultdict(list)
        self.best, self.trials, self.epochs = -np.inf, 0, 0

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self._readings[result["pid"]].append(sum(psutil.Process(result["pid"]).cpu_times()[:2]))
        self._readings["driver"].append(time.process_time())
        self.trials, self.epochs = len(trials), self.epochs + 1
        if result.get("finished"):
            self.best = max(self.best, result["score"])

    def on_step_end(self, iteration, trials, **info):
        if self.best >= self._target:
            raise Reached

    def seconds(self, with_driver=False):
        return sum(
            own[-1] - own[0] for name, own in self._readings.items() if with_driver or name != "driver"
        )


def run(space, settings, meter=None):
    gc.collect()  # A run that a meter has ended holds its worker until then.
    with tempfile.TemporaryDirectory() as out, suppress(Reached):
        return pipeline.run(space, out, settings | {"ray.cpus": 1, "search.callbacks": [meter] * bool(meter)})


def in_emotion(values):
    return {f"emotion.{name}": value for name, value in values.items()}


def search(seed, samples):
    return {"search": {"algorithm": "optuna", "scheduler": "asha", "samples": samples, "seed": seed}}


def against_grid(settings):
    settings |= {"seeds": 0, "codes": None, "emotion.variants": "baseline"}
    points = {
        name: (np.geomspace if low else np.linspace)(low, high, GRID_POINTS[name]).tolist()
        for name, (low, high) in RANGES.items()
    }
    scores = run("default", settings | in_emotion(points), grid := Meter())["valid/ccc"]
    near = (scores >= grid.best - WITHIN).sum()
    print(
        f"grid: {len(scores)} settings, {grid.epochs} epochs, {grid.seconds():.1f} s, and "
        f"{grid.seconds(with_driver=True) - grid.seconds():.1f} s in the driver; best validation CCC "
        f"{grid.best:.4f}, median {scores.median():.4f}, {near} within {WITHIN}",
        flush=True,
    )
    for seed in SEEDS:
        run("default", settings | in_emotion(DRAWN) | search(seed, 64), meter := Meter(grid.best - WITHIN))
        print(
            f"search seed {seed}: {meter.best:.4f} after {meter.trials} draws, {meter.epochs} epochs and "
            f"{meter.seconds():.1f} s, which is {meter.seconds() / grid.seconds():.1%} of the grid's",
            flush=True,
        )


def against_stock(settings):
    from stock_tuning import plain_script

    settings |= {"seeds": 0, "codes": None, "emotion.variants": "fair_speaker", "emotion.length_penalty": 0}
    settings |= in_emotion(DRAWN | {"lambdas": {"loguniform": list(LAMBDAS)}})
    for seed in SEEDS:
        with mock.patch.object(pipeline, "conclude_sweep", wraps=pipeline.conclude_sweep) as concluding:
            run("default", settings | search(seed, 30), ours := Meter())
        plan = concluding.call_args.args[3]
        plain_script(
            plan.emotion, next(iter(plan.trials)), RANGES | {"lambda": LAMBDAS}, seed, stock := Meter()
        )
        both = [meter.seconds(with_driver=True) for meter in (ours, stock)]
        print(
            f"search seed {seed}: evenvoice {both[0]:.1f} s for {ours.epochs} epochs of ten, best score "
            f"{ours.best:.4f}; plain script {both[1]:.1f} s for {stock.epochs} epochs of one, best score "
            f"{stock.best:.4f}; {both[1] / both[0]:.2f}×",
            flush=True,
        )


def obae(settings):
    def show(title, trials):
        chosen = trials[trials["selected"]]
        for figure in "valid/top1", "test/top1":
            print(title, figure, chosen.pivot_table(figure, "method", "bits").round(3), sep="\n", flush=True)

    settings = {"seeds": 0} | settings
    rivals = {"emotion": None, "encoder.frames": None, "codes.methods": ["obae", "nested"], "search": {}}
    show("defaults", run("default", settings | rivals))
    for seed in SEEDS:
        trials = run("code_search", settings | {"codes.methods": "obae", "search.seed": seed})
        show(f"search seed {seed}", trials)
        print(
            trials.loc[
                trials["selected"], ["bits", "train_bits", "temperature", "learning_rate", "rate_decay"]
            ]
        )


if __name__ == "__main__":
    with (
        mock.patch.multiple(
            pipeline, BackgroundMirror=mock.MagicMock(), write_report=mock.Mock(), write_bundles=mock.Mock()
        ),
        connected(RaySettings(cpus=1)),
    ):
        {"grid": against_grid, "stock": against_stock, "obae": obae}[sys.argv[1]](
            dict(keys_and_values(sys.argv[2:]))
        )
