"""Speaker embeddings against SpeechBrain's `encode_batch`, a clip at a time, on all cores or the GPU.

    python benchmarks/speaker_embeddings.py [MANIFEST.csv] [--model NAME]

The default model has the size of speechbrain/spkrec-ecapa-voxceleb, with random weights.
Both sides embed the same clips, already decoded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from speechbrain.inference import EncoderClassifier

from evenvoice.encoders.checkpoints import locate
from evenvoice.encoders.speakers import load_speaker_encoder
from evenvoice.hardware import best_device, compute_dtype
from extraction import generated_clips, read_clips, seconds_of, timed

PUBLISHED_SIZE = {"channels": [1024, 1024, 1024, 1024, 3072], "attention_channels": 128, "lin_neurons": 192}


def save_random_ecapa(folder: Path) -> str:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from tiny_checkpoints import save_ecapa

    return str(save_ecapa(folder, **PUBLISHED_SIZE))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manifest", type=Path, nargs="?", help="without one, clips are generated")
    parser.add_argument("--model", default="random")
    parser.add_argument("--precision", default="auto", choices=["auto", "bf16", "fp32"])
    parser.add_argument("--minutes", type=float, default=20, help="of audio")
    return parser.parse_args()


def main(arguments: argparse.Namespace, scratch: Path) -> None:
    device, seconds = best_device(), 60 * arguments.minutes
    model_name = save_random_ecapa(scratch) if arguments.model == "random" else arguments.model
    files = read_clips(arguments.manifest, seconds) if arguments.manifest else {}
    waves = list(files.values()) or generated_clips(seconds)
    model = EncoderClassifier.from_hparams(
        model_name, run_opts={"device": "cuda:0" if device.type == "cuda" else "cpu"}
    )
    encoder = load_speaker_encoder(locate(model_name), device, arguments.precision)

    @torch.inference_mode()
    def stock_embed(clips: list[np.ndarray]) -> torch.Tensor:
        return torch.cat([model.encode_batch(torch.tensor(wave))[0].cpu() for wave in clips])

    for warm_up in (stock_embed, encoder.embed):
        warm_up(waves[:4])
    references, stock = timed(lambda: stock_embed(waves))
    embeddings, ours = timed(lambda: torch.tensor(encoder.embed(waves)))

    audio, centre = seconds_of(waves), references.mean(0)
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{len(waves)} {'real' if files else 'generated'} clips, {audio / 60:.1f} minutes")
    print(f"Model {arguments.model}, {hardware}, {compute_dtype(arguments.precision, device)}")
    print(f"Stock: {stock:.2f} s, {audio / stock:.1f}× real time")
    print(f"Encoder: {ours:.2f} s, {audio / ours:.1f}× real time")
    print(f"Ratio: {stock / ours:.2f}×")
    # Random weights give every clip much the same embedding, so the plain cosine would flatter.
    cosine = torch.cosine_similarity(embeddings - centre, references - centre).min()
    print(f"Least cosine to stock, about the clips' mean: {cosine:.5f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(parse_arguments(), Path(scratch))
