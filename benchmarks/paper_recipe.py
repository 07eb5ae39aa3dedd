"""The paper's whole recipe (rate 1e-5, 200 epochs) from stock parts, on fp32 whisper-base frames.

    python benchmarks/paper_recipe.py MANIFEST

It takes most of an hour on one core, and prints the CCC that `time_to_ccc.py` has to reach.
"""

import sys

import pandas as pd
import soundfile
import torch
from transformers import WhisperFeatureExtractor, WhisperModel

from stock_head import StockHead, mean_ccc, padded, predict, train_step

ENCODER = "openai/whisper-base"
EPOCHS = 200


@torch.no_grad()
def whisper_frames(paths):
    extractor = WhisperFeatureExtractor.from_pretrained(ENCODER)
    encoder = WhisperModel.from_pretrained(ENCODER, dtype=torch.float32).encoder
    for path in paths:
        wave, rate = soundfile.read(path, dtype="float32")
        mel = extractor(wave, sampling_rate=rate, padding="longest", return_tensors="pt").input_features
        hidden = torch.nn.functional.gelu(encoder.conv2(torch.nn.functional.gelu(encoder.conv1(mel)))).mT
        hidden = hidden + encoder.embed_positions.weight[: hidden.shape[1]]
        for layer in encoder.layers:
            hidden = layer(hidden, None)
        yield encoder.layer_norm(hidden)[0]


def main(manifest_path):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    manifest = pd.read_csv(manifest_path)
    clips = list(whisper_frames(manifest["path"]))
    labels = torch.tensor(manifest[["valence", "arousal", "dominance"]].to_numpy(), dtype=torch.float32)
    rows = {split: torch.tensor(part.index) for split, part in manifest.groupby("split")}
    model = StockHead(clips[0].shape[1])
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-5, weight_decay=1e-3)

    def score(split):
        batches = (padded([clips[row] for row in batch]) for batch in rows[split].split(128))
        return mean_ccc(predict(model, batches), labels[rows[split]]).item()

    for epoch in range(1, EPOCHS + 1):
        for batch in rows["train"][torch.randperm(len(rows["train"]))].split(128):
            train_step(model, optimiser, padded([clips[row] for row in batch]), labels[batch])
        print(f"epoch {epoch}: valid CCC {score('valid'):.4f}", flush=True)
    print(f"after {EPOCHS} epochs: valid CCC {score('valid'):.4f}, test CCC {score('test'):.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
