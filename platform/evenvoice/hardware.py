"""Which device and number format this process computes in."""

import os

import torch

from evenvoice.settings import Precision

# oneDNN keeps kernels for each shape, and most batches have a new length. Its default 1,024 take gigabytes.
for _cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
    os.environ.setdefault(_cache, "128")


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bf16 only where the hardware multiplies it natively: emulated, it is slower than fp32."""
    if precision == "auto":
        native = (
            torch.cuda.is_bf16_supported(including_emulation=False)
            if device.type == "cuda"
            else torch.cpu._is_avx512_bf16_supported()
        )
        precision = "bf16" if native else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32
