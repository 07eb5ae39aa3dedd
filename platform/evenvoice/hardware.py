"""Which device and number format this process computes in."""

import os
import socket

import torch

from evenvoice.errors import UserError
from evenvoice.settings import Precision

# oneDNN keeps kernels for each shape, and most batches have a new length. Its default 1,024 take gigabytes.
for _cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
    os.environ.setdefault(_cache, "128")


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def worker_device(gpu_share: float) -> torch.device:
    """The device of a worker that was given this share of a GPU. It never falls back to the CPU."""
    if not gpu_share:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(
            f"Ray counts a GPU on {socket.gethostname()}, but PyTorch finds no CUDA there. "
            "Mend that node's driver or PyTorch, or set ray.gpus=0 to use the cores."
        )
    # A pack that outgrows its share then fails itself, and not its neighbour.
    torch.cuda.set_per_process_memory_fraction(float(gpu_share))
    return torch.device("cuda")


def is_out_of_memory(error: BaseException | None) -> bool:
    """The CPU's allocator and CUDA's libraries say so only in words, and a graph's capture may wrap it."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    words = "out of memory", "can't allocate memory", "ALLOC_FAILED"
    return isinstance(error, RuntimeError) and (
        any(word in str(error) for word in words) or is_out_of_memory(error.__context__)
    )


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
