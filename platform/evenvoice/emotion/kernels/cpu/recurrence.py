"""The GRU's steps through each clip."""

import numpy as np
from numpy import ndarray

from evenvoice.lanes import (
    LANES,
    Lanes,
    add_to,
    inlined,
    kernel,
    lane,
    load,
    sigmoid,
    spread,
    store,
    tanh,
)

TRIPLE = 3 * LANES


@inlined
def _gates(inputs: ndarray, row: int, weight: ndarray, bias: ndarray, model: int, state: Lanes) -> tuple:
    """The reset, update and new gates, and the state's part in the new gate."""
    at = model * TRIPLE
    reset, update, part = load(bias, at), load(bias, at + LANES), load(bias, at + 2 * LANES)
    for unit in range(LANES):
        at, value = (model * LANES + unit) * TRIPLE, lane(state, unit)
        reset += load(weight, at) * value
        update += load(weight, at + LANES) * value
        part += load(weight, at + 2 * LANES) * value
    at = row * TRIPLE
    reset, update = sigmoid(load(inputs, at) + reset), sigmoid(load(inputs, at + LANES) + update)
    return reset, update, tanh(load(inputs, at + 2 * LANES) + reset * part), part


@kernel
def gru(inputs: ndarray, weight: ndarray, bias: ndarray, offsets: ndarray, states: ndarray) -> None:
    models, rows, _ = inputs.shape
    for model in range(models):
        for clip in range(len(offsets) - 1):
            state = spread(0.0)
            for row in range(model * rows + offsets[clip], model * rows + offsets[clip + 1]):
                _, update, new, _ = _gates(inputs, row, weight, bias, model, state)
                state = new + update * (state - new)
                store(states, row * LANES, state)


@kernel
def gru_backward(
    inputs: ndarray,
    weight: ndarray,
    bias: ndarray,
    offsets: ndarray,
    states: ndarray,
    d_states: ndarray,
    d_inputs: ndarray,
    d_weight: ndarray,
    d_bias: ndarray,
) -> None:
    models, rows, _ = inputs.shape
    clips = len(offsets) - 1
    for model in range(models):
        transposed = np.ascontiguousarray(weight[model].T)
        for clip in range(clips):
            first, d_state = model * rows + offsets[clip], spread(0.0)
            for row in range(model * rows + offsets[clip + 1] - 1, first - 1, -1):
                before = load(states, (row - 1) * LANES) if row > first else spread(0.0)
                reset, update, new, part = _gates(inputs, row, weight, bias, model, before)
                d_state += load(d_states, row * LANES)
                d_new = d_state * (1.0 - update) * (1.0 - new * new)
                d_reset = d_new * part * reset * (1.0 - reset)
                d_update = d_state * (before - new) * update * (1.0 - update)
                d_state = d_state * update
                for gate, d_gate in enumerate((d_reset, d_update, d_new)):
                    store(d_inputs, row * TRIPLE + gate * LANES, d_gate)
                    d_part, d_before = d_gate * reset if gate == 2 else d_gate, spread(0.0)
                    add_to(d_bias, (model * clips + clip) * TRIPLE + gate * LANES, d_part)
                    for unit in range(LANES):
                        at = ((model * clips + clip) * LANES + unit) * TRIPLE + gate * LANES
                        add_to(d_weight, at, d_part * lane(before, unit))
                        d_before += load(transposed, (gate * LANES + unit) * LANES) * lane(d_part, unit)
                    d_state += d_before
