import tarfile

import numpy as np
import pytest
import soundfile
import torch

from evenvoice.encoders import packing


@pytest.fixture(params=["cpu", "cpu-as-gpu", "cuda"])
def device(request, monkeypatch):
    """Each way of computing. `cpu-as-gpu` takes a GPU's padded batches and plain products on any machine."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        # The reference's own import of SpeechBrain turns this on.
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", False)
        return torch.device("cuda")
    if request.param == "cpu-as-gpu":
        monkeypatch.setattr(packing, "_pads", lambda device: True)
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    return torch.device("cpu")


@pytest.fixture(scope="session")
def waves():
    """Short beside long, the shortest allowed, equal lengths, and lengths on both sides of a frame's edge."""
    generator = np.random.default_rng(0)
    clips = []
    for samples in (16_000, 1_600, 90_001, 16_000, 7_119, 7_120, 25_600):
        time = np.arange(samples) / 16_000
        tone = np.sin(2 * np.pi * generator.uniform(90, 300) * time) * np.sin(2 * np.pi * 3 * time)
        clip = generator.uniform(0.05, 0.5) * (tone + 0.2 * generator.normal(size=samples)) + 0.01
        clips.append(clip.astype(np.float32))
    return clips


@pytest.fixture(scope="session")
def speech(shared):
    """A few clips of CREMA-D."""
    with tarfile.open(shared / "data/crema-d/audio-0.tar") as archive:
        members = [member for member in archive if member.isfile()][::400]
        decoded = [soundfile.read(archive.extractfile(member), dtype="float32") for member in members]
    assert {rate for _, rate in decoded} == {16_000}
    return [wave for wave, _ in decoded]
