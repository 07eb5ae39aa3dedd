"""Frame extraction against the fastest way from stock parts, on all cores or the GPU.

    python benchmarks/extraction.py MANIFEST.csv                 # the encoder alone
    python benchmarks/extraction.py MANIFEST.csv --window 30     # the same audio, joined into long windows
    python benchmarks/extraction.py MANIFEST.csv --command 120   # and `evenvoice extract` on so many minutes
    python benchmarks/extraction.py --model random               # needs neither audio nor the model hub

The stock ways are those of stock_encoders.py. All ways take turns on the same clips, and each one's best
round counts. They are not charged for starting, loading, decoding or writing. The command is charged for all.
With OMP_NUM_THREADS=1, each has one core, as a worker does.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import soundfile
import soxr
import torch
import transformers

from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.frames import FrameEncoder
from evenvoice.encoders.windows import SAMPLE_RATE
from evenvoice.hardware import best_device, describe, encoder_precision
from evenvoice.settings import EncoderPrecision
from stock_encoders import stock_ways


def timed[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def seconds_of(waves: list[np.ndarray]) -> float:
    return sum(map(len, waves)) / SAMPLE_RATE


def read_clips(manifest: Path, seconds: float) -> dict[Path, np.ndarray]:
    """A fixed random choice of the manifest's files that lasts that long."""
    with manifest.open(newline="") as file:
        paths = [(manifest.parent / row["path"]).resolve() for row in csv.DictReader(file)]
    clips = {}
    for position in np.random.default_rng(0).permutation(len(paths)):
        channels, rate = soundfile.read(paths[position], dtype="float32", always_2d=True)
        clips[paths[position]] = soxr.resample(channels.mean(1), rate, SAMPLE_RATE)
        if (seconds := seconds - len(channels) / rate) <= 0:
            break
    return clips


def generated_clips(seconds: float) -> list[np.ndarray]:
    """Noise with CREMA-D's lengths: 2.54 ± 0.5 s, in whole video frames."""
    generator = np.random.default_rng(0)
    video_frames = (generator.lognormal(np.log(2.49), 0.2, round(seconds / 2.54)) * 29.97).round()
    lengths = (video_frames / 29.97 * SAMPLE_RATE).astype(int)
    return [0.1 * generator.standard_normal(length, dtype=np.float32) for length in lengths]


def save_random_hubert(folder: Path) -> str:
    torch.manual_seed(0)
    transformers.HubertModel(transformers.HubertConfig()).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def time_command(paths: list[Path], model_name: str, precision: str, scratch: Path) -> float:
    with (scratch / "subset.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "path"), *enumerate(paths)])
    command = [Path(sys.executable).with_name("evenvoice"), "extract", file.name, "--out", scratch / "store"]
    command += [f"encoder.frames={model_name}", "encoder.speaker=none", "encoder.layers=last"]
    command += ["encoder.keep=frames", *([] if precision == "auto" else [f"encoder.precision={precision}"])]
    return timed(lambda: subprocess.run(command, check=True))[1]


def best_times(ways: dict[str, Callable], waves: list[np.ndarray], rounds: int) -> dict[str, float]:
    times = [{name: timed(partial(way, waves))[1] for name, way in ways.items()} for _ in range(rounds)]
    return {name: min(one[name] for one in times) for name in ways}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path, nargs="?", help="without one, clips are generated")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h", help="`random`: HuBERT-base's size")
    parser.add_argument("--precision", default="auto", choices=get_args(EncoderPrecision))
    parser.add_argument("--minutes", type=float, default=2, help="of audio")
    parser.add_argument("--window", type=int, help="in seconds")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--command", type=float, metavar="MINUTES")
    arguments = parser.parse_args()
    if arguments.command and not arguments.manifest:
        parser.error("timing the command needs a manifest")
    return arguments


def main(arguments: argparse.Namespace, scratch: Path) -> None:
    transformers.logging.set_verbosity_error()
    device, seconds = best_device(), 60 * arguments.minutes
    precision = encoder_precision(device) if arguments.precision == "auto" else arguments.precision
    model_name = save_random_hubert(scratch / "model") if arguments.model == "random" else arguments.model
    waves = (
        [*read_clips(arguments.manifest, seconds).values()]
        if arguments.manifest
        else generated_clips(seconds)
    )
    if window := (arguments.window or 0) * SAMPLE_RATE:
        joined = np.concatenate(waves)
        waves = list(np.resize(joined, (round(len(joined) / window), window)))

    checkpoint = locate(model_name)
    stock, encoder = (
        stock_ways(checkpoint.folder(), device, scratch),
        FrameEncoder(checkpoint, device, precision),
    )
    ways = stock | {
        "evenvoice": lambda waves: [one.frames for one in encoder.encode(waves, [encoder.shape.depth])]
    }
    # A GPU is slow at the first clip of each length, and a corpus repeats its lengths.
    sample = waves if device.type == "cuda" else waves[: 1 if window else 8]
    outputs = {name: way(sample) for name, way in ways.items()}
    cosines = [
        torch.cosine_similarity(torch.tensor(ours).float(), torch.tensor(reference).float()).mean().item()
        for ours, reference in zip(outputs["evenvoice"], outputs["fp32"], strict=True)
    ]
    times, audio = best_times(ways, waves, arguments.rounds), seconds_of(waves)
    best = min(times[name] for name in stock)
    if arguments.command:
        files = read_clips(arguments.manifest, 60 * arguments.command)
        taken = time_command(list(files), model_name, arguments.precision, scratch)
        times["evenvoice extract"] = taken * audio / seconds_of(list(files.values()))

    print(f"{len(waves)} {'real' if arguments.manifest else 'generated'} clips, {audio / 60:.1f} minutes")
    print(f"Model {arguments.model}, {describe(device)}, {torch.get_num_threads()} threads, {precision}")
    for name, taken in times.items():
        print(f"{name:20}{audio / taken:9.1f}× real time {best / taken:6.2f}× the best stock way")
    print(f"The least mean frame cosine to fp32, of {len(sample)} clips: {min(cosines):.5f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(parse_arguments(), Path(scratch))
