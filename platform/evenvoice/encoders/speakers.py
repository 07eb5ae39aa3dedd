"""One embedding a clip, from SpeechBrain's ECAPA and x-vector or a transformers x-vector model."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

from evenvoice.encoders.checkpoints import Checkpoint, speaker_library
from evenvoice.encoders.pretrained import load_pretrained
from evenvoice.encoders.speechbrain_files import load_modules
from evenvoice.encoders.windows import SAMPLE_RATE, split_into_windows
from evenvoice.settings import Precision


class SpeakerEncoder:
    def __init__(self, embed_window: Callable[[np.ndarray], torch.Tensor]) -> None:
        self._embed_window = embed_window

    @torch.inference_mode()
    def embed(self, waves: Sequence[np.ndarray]) -> np.ndarray:
        windows, spans = split_into_windows(waves)
        embeddings = torch.stack([self._embed_window(window).flatten() for window in windows]).cpu().numpy()
        return np.stack([embeddings[span].mean(0) for span in spans])


def load_speaker_encoder(
    checkpoint: Checkpoint, device: torch.device, precision: Precision
) -> SpeakerEncoder:
    if speaker_library(checkpoint) == "speechbrain":
        network = torch.nn.Sequential(*load_modules(checkpoint.folder())).to(device)
        return SpeakerEncoder(lambda window: network(torch.tensor(window, device=device)[None]))
    model = load_pretrained(AutoModelForAudioXVector, checkpoint).to(device)
    preprocess = AutoFeatureExtractor.from_pretrained(checkpoint.folder())

    def embed_window(window: np.ndarray) -> torch.Tensor:
        repeated = np.resize(window, max(len(window), SAMPLE_RATE // 2))
        inputs = preprocess(repeated, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return model(inputs.input_values.to(device)).embeddings

    return SpeakerEncoder(embed_window)
