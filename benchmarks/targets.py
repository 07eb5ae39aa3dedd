"""The commands on a rating, categories, a group and given features, at two sizes: CPU seconds.

    python benchmarks/targets.py [CLIPS...]

The study is synthetic, with 100 clips a speaker and 24 features. Each run has `ray=none` and one seed.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from toy_study import study_clips, write_study

RUN = (
    "run default data.manifest=study.csv data.features=features.npz data.targets=[stress,mood] "
    "data.groups=language emotion.variants=[baseline,fair_language] emotion.lambdas=1 emotion.epochs=10 "
    "codes=none ray=none seeds=0 store.path=store"
)
COMMANDS = {
    "run --dry-run": f"{RUN} --out run --dry-run",
    "run": f"{RUN} --out run",
    "run, cached": f"{RUN} --out run",
    "run, two folds and final models": f"{RUN} --out folds data.folds=2",
    "predict": "predict folds study.csv data.features=features.npz --out predictions.csv",
    "audit": "audit predictions.csv",
}


def cpu_seconds(command):
    before = os.times()
    program = [sys.executable, "-c", "from evenvoice.cli import main; main()"]
    subprocess.run([*program, *command.split()], check=True, capture_output=True)
    return round(sum(os.times()[2:4]) - sum(before[2:4]), 1)


if __name__ == "__main__":
    seconds = {}
    for clips in map(int, sys.argv[1:] or [2000, 20_000]):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_study(Path(), *study_clips(clips // 100, 100))
            seconds[clips] = {name: cpu_seconds(command) for name, command in COMMANDS.items()}
    print(pd.DataFrame(seconds))
