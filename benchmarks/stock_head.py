"""The paper's head and training step from stock PyTorch parts: the baseline of the training benchmarks."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence


class StockHead(nn.Module):
    def __init__(self, width, attention_dropout=True):
        super().__init__()
        self.projection = nn.Linear(width, 16)
        self.gru = nn.GRU(16, 16, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(16, 2, 16, activation="gelu", batch_first=True)
        if not attention_dropout:
            self.layer.self_attn.dropout = 0.0
        self.norm = nn.LayerNorm(16)
        self.dropout = nn.Dropout(0.3)
        self.outputs = nn.ModuleList(nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 1)) for _ in range(3))

    def forward(self, frames, padding):
        hidden = self.layer(self.gru(self.projection(frames))[0], src_key_padding_mask=padding)
        real = ~padding[..., None]
        pooled = (self.dropout(self.norm(hidden)) * real).sum(1) / real.sum(1)
        return torch.cat([output(pooled) for output in self.outputs], dim=1)


def padded(clips):
    """A batch of frames, and the mask of its padding."""
    frames = pad_sequence(clips, batch_first=True)
    lengths = torch.tensor([len(clip) for clip in clips], device=frames.device)
    return frames, torch.arange(frames.shape[1], device=frames.device) >= lengths[:, None]


def mean_ccc(predictions, labels):
    covariance = ((predictions - predictions.mean(0)) * (labels - labels.mean(0))).mean(0)
    gap = predictions.mean(0) - labels.mean(0)
    return (2 * covariance / (predictions.var(0, correction=0) + labels.var(0, correction=0) + gap**2)).mean()


def train_step(model, optimiser, batch, labels, penalty=0.0, groups=4):
    """With a penalty, the batch holds `groups` equal runs of clips."""
    predictions = model.train()(*batch)
    loss = 1 - mean_ccc(predictions, labels)
    if penalty:
        offsets = predictions.view(groups, -1, 3).mean(1) - predictions.mean(0)
        loss = loss + penalty * 2 * offsets.abs().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


@torch.no_grad()
def predict(model, batches):
    return torch.cat([model.eval()(*batch) for batch in batches]).clamp(-1, 1)
