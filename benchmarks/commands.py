"""Every command, at a usual size and at ten times it: wall time, and the most memory in one process.

    python benchmarks/commands.py [--clips 300 3000] [--rows 20000 200000]

The audio is synthetic, and goes through whisper-tiny and a random speaker encoder. Tables and embeddings
are random. `run` has the default space on one seed. `benchmarks/importing.py` goes on to a million files.
"""

import argparse
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from embedding_commands import synthetic
from evenvoice.corpora.demo import write_demo_corpus
from evenvoice.store.embeddings import write_embeddings
from watching import watch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiny_checkpoints import save_ecapa

ENCODERS = "encoder.frames=openai/whisper-tiny encoder.speaker=./ecapa"
SWEEP = f"run default --out out data.manifest=clips/manifest.csv store.path=store seeds=0 {ENCODERS}"
ON_AUDIO = {
    "import folder": "import folder clips --out folder.csv",
    "run --dry-run": f"{SWEEP} --dry-run",
    "extract": f"extract clips/manifest.csv --out store {ENCODERS}",
    "run": f"{SWEEP} emotion.min_group_clips=8",
    "run, cached": f"{SWEEP} emotion.min_group_clips=8",
    "report": "report out",
    "predict": "predict out clips --out predictions.csv store.path=store",
    "robustness": "robustness out clips",
    "export": "export out --out model.onnx",
    "predict, exported": "predict model.onnx clips --out exported.csv",
    "embed": "embed clips --out embedded.npz --encoder ./ecapa store.path=store",
}
ON_ROWS = {
    "audit": "audit rated.csv",
    "calibrate": "calibrate rated.csv --valid valid.csv --out calibrated.csv",
    "convert": "convert voices.npz --out voices.scp",
    "cluster": "cluster voices.npz --out clusters.csv",
    "index build": "index build index voices.npz",
    "index search": "index search index voices.npz --out hits.csv",
    "index remove": "index remove index id0000000",
}


def write_audio(clips):
    write_demo_corpus(
        Path("clips"), speakers=round((clips / 1.5) ** 0.5), clips_each=round((clips * 1.5) ** 0.5)
    )
    save_ecapa(Path("ecapa"))


def write_rows(rows):
    write_embeddings(voices := synthetic(rows, 20), Path("voices.npz"))
    columns = [name + ending for name in ("valence", "arousal", "dominance") for ending in ("", "_pred")]
    table = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (rows, 6)).round(4), columns=columns)
    table = table.assign(id=voices.ids, speaker=voices.speakers)
    table.to_csv("rated.csv", index=False)
    table[: rows // 10].assign(speaker="other " + table["speaker"]).to_csv("valid.csv", index=False)


def measure(write, commands, sizes):
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write(size)
            for name, command in commands.items():
                run = watch(*command.split())
                print(f"{size:>7} {name:<18} {run.seconds:5.1f} s, {run.largest_gb:.1f} GB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--clips", type=int, nargs="*", default=[300, 3000])
    parser.add_argument("--rows", type=int, nargs="*", default=[20_000, 200_000])
    given = parser.parse_args()
    print(f"--help: {watch('--help').seconds:.2f} s")
    measure(write_audio, ON_AUDIO, given.clips)
    measure(write_rows, ON_ROWS, given.rows)
