"""`evenvoice import` on a million files, and the manifest reader on the million rows that it writes.

    python benchmarks/importing.py [--files 1000000] [--folder DIR]

The tree is synthetic, in VoxCeleb's layout and proportions: M4A for VoxCeleb2, and WAV for VoxCeleb1. Its
files are hard links to a few hundred clips, so they are in the page cache, and a cold disk will be slower.
Each command is timed whole, in a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
import pandas as pd
import soundfile

RATE, ORIGINALS = 16_000, 200
CLIPS_A_VIDEO, VIDEOS_A_SPEAKER, VOXCELEB1_SHARE = 7, 25, 0.123
COMMAND = ["-c", "from evenvoice.cli import main; main()", "import"]
READ = """import pathlib, sys
from evenvoice.corpora.manifest import read_manifest
read_manifest([pathlib.Path(sys.argv[1])])"""


def write_originals(folder: Path) -> np.ndarray:
    """Returns their lengths in seconds."""
    rng = np.random.default_rng(0)
    seconds = (4 + rng.exponential(4, ORIGINALS)).round(2)
    for number, length in enumerate(seconds):
        wave = rng.normal(0, rng.uniform(0.01, 0.2), round(length * RATE)).astype(np.float32)
        soundfile.write(folder / f"{number}.wav", wave, RATE)
        with av.open(str(folder / f"{number}.m4a"), "w") as container:
            stream = container.add_stream("aac", rate=RATE, layout="mono")
            frame = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    return seconds


def write_tree(folder: Path, files: int) -> float:
    """The audio under `vox`, and a table that names it. Returns the true hours."""
    seconds, rng = write_originals(folder), np.random.default_rng(1)
    originals, rows = rng.integers(ORIGINALS, size=files), []
    first_corpus_speakers = VOXCELEB1_SHARE * files / CLIPS_A_VIDEO / VIDEOS_A_SPEAKER
    for number, original in enumerate(originals):
        video, clip = divmod(number, CLIPS_A_VIDEO)
        speaker = video // VIDEOS_A_SPEAKER
        is_first = speaker < first_corpus_speakers
        top, suffix = ("wav", "wav") if is_first else ("aac", "m4a")
        name = f"id{speaker + 10_001 * is_first:05d}/{video:011d}/{clip:05d}.{suffix}"
        if not clip:
            (folder / "vox" / top / name).parent.mkdir(parents=True)
        os.link(f"{folder}/{original}.{suffix}", f"{folder}/vox/{top}/{name}")
        rows.append((name, name[:7]))
    ratings = dict(
        zip(("valence", "arousal", "dominance"), rng.uniform(1, 7, (3, files)).round(2), strict=True)
    )
    pd.DataFrame(rows, columns=["file", "speaker"]).assign(**ratings).to_csv(folder / "t.csv", index=False)
    return seconds[originals].sum() / 3600


def timed(name: str, *arguments: object, show: bool = False) -> None:
    start = time.perf_counter()
    output = None if show else subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=output, stderr=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed.")
    wall, cpu = time.perf_counter() - start, used.ru_utime + used.ru_stime
    print(f"{name:<28}{wall:6.1f} s {cpu:6.1f} CPU s {used.ru_maxrss / 2**20:5.2f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, help="Where to put the tree, which is removed afterwards.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        # In another process, whose memory the timed ones do not inherit.
        with ProcessPoolExecutor(1) as pool:
            hours = pool.submit(write_tree, folder, options.files).result()
        print(f"{options.files:,} files, of {hours:,.2f} hours in truth.", flush=True)
        audio, out = folder / "vox", folder / "manifest.csv"
        timed("import voxceleb", *COMMAND, "voxceleb", audio, "--out", out, show=True)
        timed(
            "import table --audio",
            *COMMAND,
            "table",
            folder / "t.csv",
            "--audio",
            audio,
            "--scale",
            1,
            7,
            "--out",
            out,
        )
        timed("read the manifest", "-c", READ, out)
        out.write_bytes(b'"id"' + out.read_bytes().removeprefix(b"id"))
        timed("read it with quotes", "-c", READ, out)


if __name__ == "__main__":
    main()
