"""`predict` and an exported model against a stock transformers and PyTorch loop.

    python benchmarks/predict.py MODEL MANIFEST.csv [--clips 300] [--cold-start]

MODEL is a bundle with the pooled head. All sides read the same files on all cores. PyTorch uses any GPU.
The stock loop takes a clip at a time in fp32. It gives Whisper a clip's own length, as the model needs,
which spares it the usual 30 s of padding. Each case is timed with the model loaded, and as a whole process.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

ONNX_SCRIPT = """
import sys, onnxruntime, soundfile, soxr
session = onnxruntime.InferenceSession(sys.argv[1])
for path in sys.argv[2:]:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    print(session.run(None, {"waveform": soxr.resample(samples.mean(1), rate, 16_000)[None]})[0][0])
"""
# A child's peak memory starts at its parent's, so a small process starts each command.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""
Work = Callable[[], Sequence[float]]
"""It gives its seconds, its CPU seconds and, for a whole process, its peak memory in MB."""


def stock_model(folder: Path) -> Callable[[list[str]], np.ndarray]:
    import safetensors.torch
    import soundfile
    import soxr
    import torch
    from transformers import AutoFeatureExtractor, AutoModel

    bundle, device = (
        json.loads((folder / "bundle.json").read_text()),
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    if bundle.get("head") != "pooled" or bundle["params"]["variant"] in ("shrunk", "calibrated"):
        sys.exit("Give a trained variant with the pooled head.")
    weights = safetensors.torch.load_file(folder / "model.safetensors", device)
    name, revision = bundle["frame_encoder"].values()
    preprocess = AutoFeatureExtractor.from_pretrained(name, revision=revision)
    encoder = AutoModel.from_pretrained(name, revision=revision, dtype=torch.float32).to(device)
    if is_whisper := encoder.config.model_type == "whisper":
        encoder = encoder.encoder
        positions = encoder.embed_positions.weight
    lowest, highest = (bundle["scales"]["valence"][end] for end in ("lowest", "highest"))

    @torch.inference_mode()
    def rate(path: str) -> np.ndarray:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        wave = samples.mean(1) if rate == 16_000 else soxr.resample(samples.mean(1), rate, 16_000)
        inputs = preprocess(wave, sampling_rate=16_000, padding=False, return_tensors="pt")
        inputs = inputs[preprocess.model_input_names[0]].to(device)
        if is_whisper:
            encoder.config.max_source_positions = frames = inputs.shape[2] // 2
            encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions[:frames])
            inputs = inputs[..., : 2 * frames]
        outputs = encoder(inputs, output_hidden_states=True)
        states = [*outputs.hidden_states[:-1], outputs.last_hidden_state]
        layers = [states[layer][0] for layer in bundle["layers"]]
        row = torch.cat([part for layer in layers for part in (layer.mean(0), layer.std(0, correction=0))])
        row = (row - weights["input.mean"]) / weights["input.deviation"]
        if (damped := weights.get("input.damped")) is not None:
            row = row - damped @ row @ damped
        hidden = torch.nn.functional.gelu(weights["projection.weight"] @ row + weights["projection.bias"])
        labels = (weights["output.weight"] @ hidden + weights["output.bias"]).clamp(-1, 1)
        return lowest + (labels.cpu().numpy() + 1) / 2 * (highest - lowest)

    return lambda paths: np.stack([rate(path) for path in paths])


def timed(call: Callable[[], object]) -> Work:
    def work() -> list[float]:
        start, used = time.perf_counter(), time.process_time()
        call()
        return [time.perf_counter() - start, time.process_time() - used]

    return work


def process(*command: object) -> Work:
    launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    return lambda: list(map(float, subprocess.check_output(launch).split()))


def compare(case: str, sides: dict[str, Work], repeats: int) -> None:
    """Medians, against the first side. The sides take turns, so that a change in speed meets them all."""
    medians = np.median([[work() for work in sides.values()] for _ in range(repeats)], axis=0)
    print(case)
    for name, (seconds, cpu, *memory) in zip(sides, medians, strict=True):
        print(
            f"  {name:<16}{seconds:7.3f} s {medians[0, 0] / seconds:5.1f}×"
            f"{cpu:9.3f} CPU s {medians[0, 1] / cpu:5.1f}×",
            *(f"{peak:6.0f} MB" for peak in memory),
            flush=True,
        )


def compare_processes(model: Path, exported: Path, files: list[str], repeats: int) -> None:
    predict = Path(sys.executable).with_name("evenvoice"), "predict", "--window", 0
    out = "--out", exported.with_name(f"{len(files)}.csv")
    sides = {
        "stock": process(sys.executable, __file__, model, "unused", "--stock", *files),
        "predict": process(*predict, model, *files, *out),
        "predict, export": process(*predict, exported, *files, *out),
        "ONNX Runtime": process(sys.executable, "-c", ONNX_SCRIPT, exported, *files),
    }
    compare(f"{len(files)} file{'s' * (len(files) > 1)}, whole process", sides, repeats)


def main(model: Path, manifest: Path, count: int, only_cold_start: bool, scratch: Path) -> None:
    from evenvoice import prediction
    from evenvoice.corpora.audio import read_clip
    from evenvoice.corpora.manifest import read_manifest
    from evenvoice.hardware import best_device, encoder_precision

    clips = read_manifest([manifest])
    paths = clips["path"].sample(min(count, len(clips)), random_state=0).tolist()
    file = prediction.export(model, scratch / "model.onnx")
    ours, exported = prediction.load_model(model), prediction.load_model(file)
    bundle, device = ours.bundle, best_device()
    print(f"{bundle.frame_encoder.name}, exported in {file.stat().st_size / 1e6:.0f} MB")
    print(f"{device}, {encoder_precision(device) if bundle.precision == 'auto' else bundle.precision}")
    table = ours.predict(paths, window=0)
    print(f"{len(paths)} clips, {table['end'].sum() / 60:.1f} minutes, rated on {bundle.scales['valence']}")

    def print_difference(name: str, ratings: np.ndarray) -> None:
        apart = np.abs(table.filter(like="_pred").to_numpy() - ratings)
        print(f"{name} differs from predict by {apart.mean():.4f} on average, {apart.max():.4f} at most")

    print_difference("The export", np.stack([exported.of_wave(read_clip(Path(path))) for path in paths]))
    compare_processes(model, file, paths[:1], 3)
    if only_cold_start:
        return
    stock = stock_model(model)
    print_difference("The stock loop", stock(paths))
    loaded: dict[str, Callable[[list[str]], object]] = {
        "stock": stock,
        "predict": partial(ours.predict, window=0),
        "predict, export": partial(exported.predict, window=0),
    }

    def one_by_one(rate: Callable[[list[str]], object]) -> Work:
        """A new clip each time: a length that was just seen would find its kernels ready."""
        waiting = iter(paths)
        return timed(lambda: rate([next(waiting)]))

    compare("1 file, loaded", {name: one_by_one(rate) for name, rate in loaded.items()}, min(30, len(paths)))
    together = {name: timed(partial(rate, paths)) for name, rate in loaded.items()}
    compare(f"{len(paths)} files, loaded", together, 3)
    compare_processes(model, file, paths, 3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=300)
    parser.add_argument("--cold-start", action="store_true", help="time only one file, as a whole process")
    parser.add_argument("--stock", nargs="+", help="only print these files' ratings from the stock loop")
    arguments = parser.parse_args()
    if arguments.stock:
        print(stock_model(arguments.model)(arguments.stock))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(arguments.model, arguments.manifest, arguments.clips, arguments.cold_start, Path(scratch))
