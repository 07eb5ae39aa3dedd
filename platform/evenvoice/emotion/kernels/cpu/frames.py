"""Linear layers, layer norms and means over frames."""

import numpy as np
from numpy import ndarray

from evenvoice.emotion.kernels.cpu.tiles import TILE, accumulate, zero_tile
from evenvoice.emotion.kernels.operations import BLOCK_ROWS
from evenvoice.lanes import (
    LANES,
    Lanes,
    inlined,
    kernel,
    lane,
    load,
    mean,
    scalar,
    spread,
    store,
)


@inlined
def _block_rows(model: int, block: int, rows: int) -> range:
    return range(model * rows + block * BLOCK_ROWS, model * rows + min((block + 1) * BLOCK_ROWS, rows))


@inlined
def _times(frames: ndarray, at: int, matrix: ndarray, corner: int, stride: int, total: Lanes) -> Lanes:
    """Add the product of 16 values and a 16 × 16 block of a matrix."""
    for unit in range(LANES):
        total += load(matrix, corner + unit * stride) * scalar(frames, at + unit)
    return total


@kernel
def linear(frames: ndarray, weight: ndarray, bias: ndarray, outputs: ndarray) -> None:
    models, rows, width = outputs.shape
    for model in range(models):
        for row in range(model * rows, (model + 1) * rows):
            for unit in range(0, width, LANES):
                start = load(bias, model * width + unit)
                total = _times(frames, row * LANES, weight, model * LANES * width + unit, width, start)
                store(outputs, row * width + unit, total)


@kernel
def linear_backward(
    frames: ndarray,
    weight: ndarray,
    d_outputs: ndarray,
    d_frames: ndarray,
    d_weight: ndarray,
    d_bias: ndarray,
) -> None:
    models, rows, width = d_outputs.shape
    blocks = d_bias.shape[1]
    for model, block in np.ndindex(models, blocks):
        for row in _block_rows(model, block, rows):
            total = spread(0.0)
            for unit in range(0, width, LANES):
                total = _times(
                    d_outputs, row * width + unit, weight, (model * width + unit) * LANES, LANES, total
                )
            store(d_frames, row * LANES, total)
        for unit in range(0, width, LANES):
            low, high, total = zero_tile(), zero_tile(), spread(0.0)
            for row in _block_rows(model, block, rows):
                frame, at = load(frames, row * LANES), row * width + unit
                low, high = (
                    accumulate(low, frame, d_outputs, at),
                    accumulate(high, frame, d_outputs, at + TILE),
                )
                total += load(d_outputs, at)
            place = (model * blocks + block) * width + unit
            store(d_bias, place, total)
            for output, d_row in enumerate(low + high):
                store(d_weight, (place + output) * LANES, d_row)


@inlined
def _standardise(frame: Lanes) -> tuple:
    centred = frame - mean(frame)
    scale = np.float32(1) / np.sqrt(lane(mean(centred * centred), 0) + np.float32(1e-5))
    return centred * scale, scale


@kernel
def layer_norm(frames: ndarray, gain: ndarray, bias: ndarray, normed: ndarray) -> None:
    models, rows, _ = frames.shape
    for model in range(models):
        for at in range(model * rows * LANES, (model + 1) * rows * LANES, LANES):
            standard, _ = _standardise(load(frames, at))
            store(normed, at, standard * load(gain, model * LANES) + load(bias, model * LANES))


@kernel
def layer_norm_backward(
    frames: ndarray, gain: ndarray, d_normed: ndarray, d_frames: ndarray, d_gain: ndarray, d_bias: ndarray
) -> None:
    models, rows, _ = frames.shape
    blocks = d_gain.shape[1]
    for model, block in np.ndindex(models, blocks):
        gain_total, bias_total = spread(0.0), spread(0.0)
        for row in _block_rows(model, block, rows):
            standard, scale = _standardise(load(frames, row * LANES))
            d_output = load(d_normed, row * LANES)
            d_standard = d_output * load(gain, model * LANES)
            d_frame = d_standard - mean(d_standard) - standard * mean(d_standard * standard)
            store(d_frames, row * LANES, d_frame * scale)
            gain_total += d_output * standard
            bias_total += d_output
        store(d_gain, (model * blocks + block) * LANES, gain_total)
        store(d_bias, (model * blocks + block) * LANES, bias_total)


@kernel
def clip_means(frames: ndarray, offsets: ndarray, means: ndarray) -> None:
    models, rows, _ = frames.shape
    for model, clip in np.ndindex(models, len(offsets) - 1):
        total = spread(0.0)
        for row in range(model * rows + offsets[clip], model * rows + offsets[clip + 1]):
            total += load(frames, row * LANES)
        at = (model * (len(offsets) - 1) + clip) * LANES
        store(means, at, total / float(offsets[clip + 1] - offsets[clip]))


@kernel
def clip_means_backward(d_means: ndarray, offsets: ndarray, d_frames: ndarray) -> None:
    models, rows, _ = d_frames.shape
    for model, clip in np.ndindex(models, len(offsets) - 1):
        at = (model * (len(offsets) - 1) + clip) * LANES
        share = load(d_means, at) / float(offsets[clip + 1] - offsets[clip])
        for row in range(model * rows + offsets[clip], model * rows + offsets[clip + 1]):
            store(d_frames, row * LANES, share)
