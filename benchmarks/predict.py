"""`predict` against a stock transformers and PyTorch loop, for one file and for hundreds.

    python benchmarks/predict.py MODEL MANIFEST.csv [--clips 300]

MODEL is a bundle with the pooled head. Both sides read the same files, and use all cores or the GPU.
The stock loop takes a clip at a time in fp32. It gives Whisper a clip's own length, as the model needs,
which spares it the usual 30 s of padding. Each case is timed with the model loaded, and as a whole process.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd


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
        hidden = torch.nn.functional.gelu(weights["projection.weight"] @ row + weights["projection.bias"])
        labels = (weights["output.weight"] @ hidden + weights["output.bias"]).clamp(-1, 1)
        return lowest + (labels.cpu().numpy() + 1) / 2 * (highest - lowest)

    return lambda paths: np.stack([rate(path) for path in paths])


def compare(case: str, stock: Callable[[], object], ours: Callable[[], object], repeats: int) -> None:
    """The sides take turns, so that a change in the machine's speed meets both."""
    seconds: list[list[float]] = [[], []]
    for _ in range(repeats):
        for side, work in zip(seconds, (stock, ours), strict=True):
            start = time.perf_counter()
            work()
            side.append(time.perf_counter() - start)
    theirs, own = map(statistics.median, seconds)
    print(f"{case}: stock {theirs:.3f} s, evenvoice {own:.3f} s, ratio {theirs / own:.2f}×", flush=True)


def main(model: Path, manifest: Path, count: int, scratch: Path) -> None:
    from evenvoice import prediction
    from evenvoice.corpora.manifest import read_manifest
    from evenvoice.hardware import best_device, compute_dtype

    clips = read_manifest([manifest])
    paths = clips["path"].sample(min(count, len(clips)), random_state=0).tolist()
    stock, ours = stock_model(model), prediction.load_model(model)
    table = ours.predict(paths, window=0)
    apart = np.abs(table.filter(like="_pred").to_numpy() - stock(paths))
    bundle, device = ours.bundle, best_device()
    print(f"{len(paths)} clips, {table['end'].sum() / 60:.1f} minutes; {bundle.frame_encoder.name}")
    print(f"{device}, {compute_dtype(bundle.precision, device)}")
    print(
        f"Ratings on {bundle.scales['valence']} differ "
        f"by {apart.mean():.4f} on average, {apart.max():.4f} at most"
    )

    def process(*command: object) -> Callable[[], object]:
        return lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True)

    # A new clip each time: a length that was just seen would find its kernels ready.
    for_stock, for_ours = iter(paths), iter(paths)
    compare(
        "One file, loaded",
        lambda: stock([next(for_stock)]),
        lambda: ours.predict(next(for_ours), window=0),
        min(30, len(paths)),
    )
    compare(f"{len(paths)} files, loaded", lambda: stock(paths), lambda: ours.predict(paths, window=0), 3)
    command, out = Path(sys.executable).with_name("evenvoice"), scratch / "predictions.csv"
    for case, files in ("One file", paths[:1]), (f"{len(paths)} files", paths):
        compare(
            f"{case}, whole process",
            process(sys.executable, __file__, model, manifest, "--stock", *files),
            process(command, "predict", model, *files, "--out", out, "--window", 0),
            3,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=300)
    parser.add_argument("--stock", nargs="+", help="only print these files' ratings from the stock loop")
    arguments = parser.parse_args()
    if arguments.stock:
        print(pd.DataFrame(stock_model(arguments.model)(arguments.stock)).to_csv())
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(arguments.model, arguments.manifest, arguments.clips, Path(scratch))
