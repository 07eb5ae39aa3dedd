"""How work is dealt out: a program takes one model's clip, or its block of rows."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from evenvoice.emotion.kernels.operations import BLOCK_ROWS


@triton.jit
def this_clip(offsets: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """This program's first row and end, and its place among all models' clips."""
    clip, model = tl.program_id(0), tl.program_id(1).to(tl.int64)
    first, end = tl.load(offsets + clip), tl.load(offsets + clip + 1)
    return model * rows + first, model * rows + end, model * tl.num_programs(0) + clip


@triton.jit
def product(left: tl.tensor, right: tl.tensor, exact: tl.constexpr) -> tl.tensor:
    if exact:
        # Three passes on the tensor cores give float32's accuracy.
        return tl.dot(left, right, input_precision="tf32x3")
    else:
        return tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16))


def launch_by_clip(
    kernel: Any, frames: Tensor, offsets: Tensor, *tensors: Tensor, heads: int = 1, **options: int
) -> None:
    kernel[len(offsets) - 1, len(frames), heads](*tensors, frames.shape[1], **options)


def launch_by_block(kernel: Any, frames: Tensor, *tensors: Tensor, **options: int) -> None:
    kernel[triton.cdiv(frames.shape[1], BLOCK_ROWS), len(frames)](
        frames, *tensors, frames.shape[1], **options
    )
