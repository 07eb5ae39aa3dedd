import subprocess
import sys

import pytest
from pydantic import ValidationError

from evenvoice.codes.space import CodeSpace, plan_packs

WIDTHS = (20, 40, 80, 120, 160, 256)


def trials_of(space, seeds=(0,), dimension=192):
    return [trial for pack in plan_packs(space, seeds, dimension) for trial in pack]


@pytest.mark.parametrize("dimension", [16, 192, 768])
def test_the_default_fills_the_table_for_every_seed(dimension):
    trials = trials_of(CodeSpace(), (0, 1), dimension)
    methods = ("dense", "pca", "oae", "lsh", "pca_lsh", "obae", "itq", "opq", "nested")
    assert {(trial.method, trial.bits, trial.seed) for trial in trials} == {
        (method, bits, seed) for method in methods for bits in WIDTHS for seed in (0, 1)
    } | {("rabitq", bits, seed) for bits in WIDTHS[2:] for seed in (0, 1)}
    assert len(set(trials)) == len(trials) == 2 * (7 * 6 + 21 + 4 * 6 + 4)


def test_a_trained_pack_is_the_prefixes_of_one_model():
    space = CodeSpace(methods="obae", bits=[8, 16], train_bits=[4, 12, 32], temperature=[0.1, 0.5])
    packs = plan_packs(space, [0], 192)
    assert [[(trial.train_bits, trial.temperature, trial.bits) for trial in pack] for pack in packs] == [
        [(12, 0.1, 8)],
        [(12, 0.5, 8)],
        [(32, 0.1, 8), (32, 0.1, 16)],
        [(32, 0.5, 8), (32, 0.5, 16)],
    ]
    assert packs[0][0].cost < packs[-1][0].cost


def test_a_trial_carries_only_the_settings_that_affect_it():
    lsh, oae = trials_of(CodeSpace(methods=["lsh", "oae"], bits=256, temperature=[0.1, 0.5]))
    assert lsh.params() == {"method": "lsh", "bits": 256, "seed": 0}
    assert "temperature" not in oae.params()
    assert (oae.train_bits, oae.epochs) == (192, 400)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bits": [20, 512]}, "bits goes up to 512, but train_bits only to 256"),
        ({"methods": "rabitq", "bits": 40}, "add 72 or more"),
        ({"bits": 0}, "greater than 0"),
        ({"methods": ["lhs"]}, "no such code; choose from .* lsh, "),
    ],
)
def test_a_space_that_cannot_run_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        CodeSpace(**settings)


def test_the_default_has_the_built_in_methods_in_their_order():
    assert " ".join(CodeSpace().methods) == "dense pca oae lsh pca_lsh obae itq opq rabitq nested"


def test_planning_needs_no_heavy_library():
    code = (
        "import sys; from evenvoice.codes.space import *; plan_packs(CodeSpace(), [0], 192); "
        "print({'torch', 'faiss', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
