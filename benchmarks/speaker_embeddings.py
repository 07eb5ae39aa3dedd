"""Speaker embeddings against SpeechBrain or ONNX Runtime, a clip at a time, on all cores or the GPU.

    python benchmarks/speaker_embeddings.py [MANIFEST.csv] [--model NAME | --model FILE.onnx]

The default model has the size of speechbrain/spkrec-ecapa-voxceleb, with random weights.
Both sides embed the same clips, already decoded, and the best of three rounds counts.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.speakers import SpeakerEncoder
from evenvoice.hardware import best_device, describe
from evenvoice.settings import EncoderPrecision
from extraction import best_times, generated_clips, read_clips, seconds_of

PUBLISHED_SIZE = {"channels": [1024, 1024, 1024, 1024, 3072], "attention_channels": 128, "lin_neurons": 192}


def save_random_ecapa(folder: Path) -> str:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from tiny_checkpoints import save_ecapa

    return str(save_ecapa(folder, **PUBLISHED_SIZE))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path, nargs="?", help="without one, clips are generated")
    parser.add_argument("--model", default="random")
    parser.add_argument("--precision", default="auto", choices=get_args(EncoderPrecision))
    parser.add_argument("--minutes", type=float, default=3, help="of audio")
    return parser.parse_args()


def with_speechbrain(name: str, device: torch.device) -> Callable:
    from speechbrain.inference import EncoderClassifier

    model = EncoderClassifier.from_hparams(
        name, run_opts={"device": "cuda:0" if device.type == "cuda" else "cpu"}
    )
    return torch.inference_mode()(lambda wave: model.encode_batch(torch.tensor(wave))[0, 0].cpu().numpy())


def with_onnx_runtime(path: str) -> Callable:
    """With 3D-Speaker's front end."""
    import kaldi_native_fbank
    import onnxruntime

    options, filterbank = onnxruntime.SessionOptions(), kaldi_native_fbank.FbankOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    filterbank.frame_opts.dither, filterbank.mel_opts.num_bins = 0, 80
    session = onnxruntime.InferenceSession(path, options)

    def embed(wave: np.ndarray) -> np.ndarray:
        bank = kaldi_native_fbank.OnlineFbank(filterbank)
        bank.accept_waveform(SAMPLE_RATE, wave.tolist())
        bank.input_finished()
        frames = np.array([bank.get_frame(frame) for frame in range(bank.num_frames_ready)])
        return session.run(None, {session.get_inputs()[0].name: (frames - frames.mean(0))[None]})[0][0]

    return embed


def main(arguments: argparse.Namespace, scratch: Path) -> None:
    device, seconds = best_device(), 60 * arguments.minutes
    checkpoint = locate(save_random_ecapa(scratch) if arguments.model == "random" else arguments.model)
    files = read_clips(arguments.manifest, seconds) if arguments.manifest else {}
    waves = list(files.values()) or generated_clips(seconds)
    if checkpoint.is_onnx:
        stock = with_onnx_runtime(str(checkpoint.onnx_file()))
    else:
        stock = with_speechbrain(checkpoint.name, device)
    ways = {
        "Stock": lambda waves: np.stack([stock(wave) for wave in waves]),
        "evenvoice": SpeakerEncoder(checkpoint, device, arguments.precision).embed,
    }
    references, embeddings = (torch.tensor(way(waves[:16])) for way in ways.values())
    times, audio, centre = best_times(ways, waves, rounds=3), seconds_of(waves), references.mean(0)

    print(f"{len(waves)} {'real' if files else 'generated'} clips, {audio / 60:.1f} minutes")
    print(f"Model {arguments.model}, {describe(device)}, {torch.get_num_threads()} threads")
    for name, taken in times.items():
        print(f"{name:10}{audio / taken:9.1f}× real time {times['Stock'] / taken:6.2f}×")
    # Random weights give every clip much the same embedding, so the plain cosine would flatter.
    cosine = torch.cosine_similarity(embeddings - centre, references - centre).min()
    print(f"Least cosine to stock, about the clips' mean: {cosine:.5f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(parse_arguments(), Path(scratch))
