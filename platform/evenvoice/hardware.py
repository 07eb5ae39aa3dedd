"""Which device and number format this process computes in."""

import logging
import os
import socket
import warnings
from functools import cache

import torch

from evenvoice.errors import UserError
from evenvoice.settings import EncoderPrecision, Precision

# oneDNN keeps kernels for each shape, and most batches have a new length. Its default 1,024 take gigabytes.
for _cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
    os.environ.setdefault(_cache, "128")

log = logging.getLogger(__name__)


def best_device(needs_triton: bool = False) -> torch.device:
    """The GPU if there is one that works, and otherwise the CPU."""
    # Under a driver that is too old, CUDA is not available, but the GPU is still counted.
    with warnings.catch_warnings(action="ignore"):
        if not (torch.cuda.is_available() or torch.cuda.device_count()):
            return torch.device("cpu")
    if problem := cuda_problem() or (needs_triton and triton_problem()):
        announce_cpu(problem)
        return torch.device("cpu")
    return torch.device("cuda")


def worker_device(gpu_share: float) -> torch.device:
    """The device of a worker that was given this share of a GPU. It never falls back to the CPU."""
    if not gpu_share:
        return torch.device("cpu")
    if problem := cuda_problem():
        raise unusable_gpu(problem)
    # A pack that outgrows its share then fails itself, and not its neighbour.
    torch.cuda.set_per_process_memory_fraction(float(gpu_share))
    return torch.device("cuda")


@cache
def cuda_problem() -> str:
    """Why PyTorch cannot compute on this machine's GPU, or "" if it can."""
    # PyTorch warns at length of what the error says in a line.
    with warnings.catch_warnings(action="ignore"):
        try:
            # A GPU that is too old for this build counts as available, and fails at its first kernel.
            torch.ones(1, device="cuda").item()
        except Exception as error:
            if not is_out_of_memory(error):
                fault = "cannot use it" if torch.cuda.is_available() else "finds no CUDA there"
                return (
                    f"{socket.gethostname()} has a GPU, but PyTorch {fault} ({_first_sentence(error)}). "
                    f"The GPU, its driver and PyTorch {torch.__version__} must suit each other."
                )
    return ""


@cache
def triton_problem() -> str:
    """Why Triton cannot run kernels here, or "" if it can. Training and the paper's head use it on a GPU."""
    try:
        from triton.runtime import driver

        _ = driver.active  # As a first kernel would, this compiles Triton's link to the GPU's driver.
    except Exception as error:
        return (
            f"Triton cannot build GPU kernels on {socket.gethostname()} ({_first_sentence(error)}). "
            "It needs a C compiler and Python's header files."
        )
    return ""


@cache
def announce_cpu(problem: str) -> None:
    """Say, once for each problem, that work goes on without the GPU."""
    log.warning("Using the CPU. %s", problem)


def unusable_gpu(problem: str) -> UserError:
    return UserError(f"{problem} Mend that, or set ray.gpus=0 to use the cores.")


def _first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0] or type(error).__name__


def is_out_of_memory(error: BaseException | None) -> bool:
    """The CPU's allocator and CUDA's libraries say so only in words, and a graph's capture may wrap it."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    words = "out of memory", "can't allocate memory", "ALLOC_FAILED"
    return isinstance(error, RuntimeError) and (
        any(word in str(error) for word in words) or is_out_of_memory(error.__context__)
    )


def native_precision(device: torch.device) -> Precision:
    """What `auto` means: bf16 only where the hardware multiplies it natively. Emulated, it is slower."""
    is_native = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )
    return "bf16" if is_native else "fp32"


def encoder_precision(device: torch.device) -> EncoderPrecision:
    """What `auto` means for an encoder. With AVX-512, floats are as fast as our 16-bit integers."""
    # oneDNN says no to bf16 wherever it may not use AVX-512.
    has_avx512 = (
        torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )
    return "int16" if _has_avx2(device) and not has_avx512 else native_precision(device)


def compute_dtype(precision: EncoderPrecision, device: torch.device) -> torch.dtype:
    """Hardware without our int16 kernel computes in fp32, which int16 approximates."""
    if precision == "auto":
        precision = native_precision(device)
    if precision == "int16" and _has_avx2(device):
        return torch.int16
    return torch.bfloat16 if precision == "bf16" else torch.float32


def describe(device: torch.device) -> str:
    """Names what decides which kernels run."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, instructions = torch.cpu.get_capabilities()["cpu_name"], torch.backends.cpu.get_cpu_capability()
    return ", ".join(filter(None, [name, instructions, os.environ.get("ONEDNN_MAX_CPU_ISA")]))


def _has_avx2(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
