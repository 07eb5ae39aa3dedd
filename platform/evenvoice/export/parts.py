"""The outer ONNX graph, which does with a clip of any length what `predict` does with a row.

It cuts a long clip at pauses, repeats a short part, leaves out silent ones, and takes the mean of the rest.
`corpora/pauses.py`, `bundles/windows.py` and `corpora/levels.py` explain those rules, and an export is
compared with them before it is written. ONNX Script translates the decorated functions, and never runs them.
"""

# mypy: ignore-errors
# ONNX Script's tensors take operators and slices that their annotations do not show.

import numpy as np
import onnx
from onnxscript import FLOAT, optimizer, script, values
from onnxscript import opset18 as op
from scipy import signal

from evenvoice.bundles.format import Lengths
from evenvoice.corpora.levels import (
    FAINT,
    HALF_A_16_BIT_STEP,
    LOUD_STRETCHES,
    QUIET_SHARE,
    RUMBLE_HZ,
    STEADY_RATIO,
    STRETCH_SAMPLES,
)
from evenvoice.corpora.pauses import FAINTEST_POWER, PAUSE_STEPS, STEPS_A_SECOND, piece_steps
from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.windows import LONGEST_WINDOW
from evenvoice.export.metadata import INPUT, OUTPUT

OPSET = op.version

_OWN = values.Opset("evenvoice", 1)
_STEP = SAMPLE_RATE // STEPS_A_SECOND
_PAUSE = np.ones((1, 1, PAUSE_STEPS), np.float32)
_PAUSE_PADS = [PAUSE_STEPS // 2] * 2
# ONNX has no recursive filter. This one's response to an impulse has died away within a stretch.
_RESPONSE = signal.sosfilt(
    signal.butter(2, RUMBLE_HZ, "highpass", fs=SAMPLE_RATE, output="sos"),
    signal.unit_impulse(STRETCH_SAMPLES),
)
_HIGH_PASS = _RESPONSE[None, None, ::-1].astype(np.float32)
_HIGH_PASS_PADS = [STRETCH_SAMPLES - 1, 0]
_NO_LEVELS = np.zeros(LOUD_STRETCHES, np.float32)


@script(_OWN)
def _variances(wave, size):
    """Of each whole stretch of `size` samples."""
    count = op.Size(wave) / size
    shape = op.Concat(op.Unsqueeze(count, [0]), op.Unsqueeze(size, [0]), axis=0)
    stretches = op.Reshape(wave[0 : count * size], shape, allowzero=1)
    centred = stretches - op.ReduceMean(stretches, [1])
    return op.ReduceMean(centred * centred, [1], keepdims=0)


@script(_OWN)
def _loud(levels):
    """0 for a clip that is too short to rate."""
    zeros = op.Constant(value=_NO_LEVELS)
    highest, _ = op.TopK(op.Concat(levels, zeros, axis=0), op.Shape(zeros))
    return op.ReduceMin(highest, keepdims=0)


@script(_OWN)
def _quiet(levels):
    ascending, _ = op.TopK(levels, op.Shape(levels), largest=0)
    place = op.CastLike(op.Size(levels) - 1, levels) * QUIET_SHARE
    below = op.Gather(ascending, op.CastLike(op.Floor(place), op.Size(levels)))
    above = op.Gather(ascending, op.CastLike(op.Ceil(place), op.Size(levels)))
    return below + (above - below) * (place - op.Floor(place))


@script(_OWN)
def _is_silent(wave):
    levels = op.Sqrt(_variances(wave, STRETCH_SAMPLES))
    loud = _loud(levels)
    is_silent = loud < HALF_A_16_BIT_STEP
    if op.Not(is_silent) & (loud < 2.0 * op.Constant(value_float=FAINT)):
        high = op.Conv(
            op.Unsqueeze(wave - wave[0], [0, 1]), op.Constant(value=_HIGH_PASS), pads=_HIGH_PASS_PADS
        )
        kept = op.Compress(op.Sqrt(_variances(op.Reshape(high, [-1]), STRETCH_SAMPLES)), levels > 0.0)
        is_silent = _loud(kept) < op.Min(_quiet(kept) * STEADY_RATIO, FAINT)
    return is_silent


def whole_model(part: onnx.ModelProto, lengths: Lengths, outputs: int) -> onnx.ModelProto:
    """The model for any clip, around the one for a `part`, whose graph it takes over."""
    shortest, longest = (round(limit * SAMPLE_RATE) for limit in (lengths.shortest, lengths.longest))
    usual, leeway, most = piece_steps(lengths.typical, lengths.longest)
    zeros = np.zeros((1, outputs), np.float32)

    @script(_OWN)
    def rate(waveform):
        wave = op.Reshape(waveform, [-1])
        samples = op.Size(wave)
        steps = op.Unsqueeze(op.Pad(_variances(wave, _STEP), _PAUSE_PADS), [0, 1])
        power = op.Reshape(op.Conv(steps, op.Constant(value=_PAUSE)), [-1])
        total = op.Constant(value=zeros)
        heard = op.Constant(value_float=0.0)
        start = op.Constant(value_int=0)
        is_unfinished = start < samples
        while is_unfinished:
            end = op.Identity(samples)
            left = (samples - start) / _STEP
            if (samples > longest) & (left >= most):
                first = op.Constant(value_int=usual) - leeway
                choices = op.Range(first, op.Max(op.Min(left - leeway, most), first + 1), 1)
                distances = op.CastLike(op.Abs(choices - usual), power) / usual
                costs = (op.Gather(power, start / _STEP + choices) + FAINTEST_POWER) * (distances + 1.0)
                end = start + op.Gather(choices, op.ArgMin(costs, keepdims=0)) * _STEP
            piece = wave[start:end]
            size = end - start
            if op.Not(_is_silent(piece)):
                times = op.Max((size + shortest - 1) / size, 1)
                repeated = op.Tile(piece, op.Unsqueeze(times, [0]))[:LONGEST_WINDOW]
                total = total + _OWN.Part(op.Unsqueeze(repeated, [0])) * op.CastLike(size, total)
                heard = heard + op.CastLike(size, heard)
            start = op.Identity(end)
            is_unfinished = start < samples
        # For a silent clip this is 0 / 0.
        ratings = total / heard
        return ratings

    types = {"input_types": [FLOAT[1, "samples"]], "output_types": [FLOAT[1, outputs]]}
    whole = optimizer.optimize(rate.to_model_proto(ir_version=part.ir_version, **types))
    assert (whole.graph.input[0].name, whole.graph.output[0].name) == (INPUT, OUTPUT)
    onnx.compose.add_prefix(part, "part/", inplace=True)
    _replace_call(whole.graph, part.graph)
    whole.graph.initializer.extend(part.graph.initializer)
    del whole.opset_import[:]
    whole.opset_import.extend(part.opset_import)
    return whole


def _replace_call(graph: onnx.GraphProto, part: onnx.GraphProto) -> None:
    for place, node in enumerate(graph.node):
        if node.domain == _OWN.domain:
            enter = onnx.helper.make_node("Identity", node.input, [part.input[0].name])
            leave = onnx.helper.make_node("Identity", [part.output[0].name], node.output)
            nodes = [*graph.node[:place], enter, *part.node, leave, *graph.node[place + 1 :]]
            del graph.node[:]
            graph.node.extend(nodes)
            graph.value_info.extend([*part.input, *part.value_info])
            return
        for attribute in node.attribute:
            _replace_call(attribute.g, part)
