import subprocess
import sys

import numpy as np
import pytest
import torch

from evenvoice.codes import decoded
from evenvoice.codes.family import Training
from evenvoice.codes.frontend import Frontend, fit_frontend
from evenvoice.codes.nested import NestedCode, cut_codes, train_nested
from evenvoice.codes.protocol import retrieval_sets
from evenvoice.codes.scoring import top_k_accuracy
from evenvoice.codes.space import CodeSpace, family_of, plan_packs
from evenvoice.codes.trials import train_pack
from evenvoice.metrics.retrieval import top_k_credit
from evenvoice.store.embeddings import read_embeddings
from evenvoice.store.vectors import unit_rows


def sweep(sets, **settings):
    packs = plan_packs(CodeSpace(**settings), [0], sets.dimension)
    results = (pair for pack in packs for pair in train_pack(pack, sets, torch.device("cpu")))
    return {(trial.method, trial.bits): result for trial, result in results}


@pytest.fixture(scope="module")
def entries():
    return unit_rows(np.random.default_rng(0).normal(size=(4000, 24)) * np.geomspace(1, 0.3, 24)).astype("f4")


@pytest.fixture(scope="module")
def code(entries):
    return train_nested(entries[:3000], 140, seed=0)


@pytest.fixture(scope="module")
def sets(synthetic_corpus):
    return retrieval_sets(synthetic_corpus(train=80, test=60))


def test_every_further_bit_lowers_the_error(code, entries):
    codes = code.encode(entries[3000:])
    errors = [((code.cut(bits).decode(codes) - entries[3000:]) ** 2).mean() for bits in range(1, 141)]
    assert (np.diff(errors) < 0).all()
    assert errors[-1] < 0.01 * errors[0]


@pytest.mark.parametrize("bits", [1, 7, 20, 22])
def test_a_cut_code_reads_no_later_bit(code, entries, bits):
    codes = code.encode(entries[:50])
    cut = cut_codes(codes, bits)
    np.testing.assert_array_equal(np.unpackbits(cut, axis=1, count=140)[:, bits:], 0)
    np.testing.assert_array_equal(code.cut(bits).decode(cut), code.cut(bits).decode(codes))


def test_a_full_beam_finds_the_best_of_all_codes(code, entries):
    short, every = code.cut(8), np.arange(256, dtype=np.uint8)[:, None]
    errors = [((entries[:40, None] - code.cut(bits).decode(every)) ** 2).sum(axis=2) for bits in (4, 8)]
    best = (errors[0] + errors[1] / np.sqrt(2)).argmin(axis=1)
    np.testing.assert_array_equal(short.encode(entries[:40], beam=16)[:, 0], best)
    assert (short.encode(entries[:40], beam=1)[:, 0] != best).any()


def test_each_widths_figure_comes_from_cutting_the_one_stored_code(sets):
    results = sweep(sets, methods="nested", bits=[6, 20, 48])
    weights = results["nested", 48].weights
    frontend, code = (
        Frontend(weights["whitening"], weights["denoising"]),
        NestedCode(weights["codebooks"], 48),
    )
    stored = np.unpackbits(code.encode(frontend.entries(sets.test.gallery)), axis=1)
    for bits in 6, 20, 48:
        entries = unit_rows(code.cut(bits).decode(np.packbits(stored[:, :bits], axis=1)))
        scores = np.einsum("qd,gd->qg", frontend.queries(sets.test.queries), entries)
        metrics = results["nested", bits].metrics
        assert metrics["test/top1"] == pytest.approx(top_k_credit(scores, sets.test.targets, [1]).mean())
        assert metrics["stored_bytes"] == -(-bits // 8)


def test_whitening_helps_where_one_speakers_clips_differ_along_few_axes():
    rng, speakers = np.random.default_rng(0), np.arange(300).repeat(4)
    clips = rng.normal(size=(300, 8))[speakers] + rng.normal(size=(1200, 8)) * [5, *[0.1] * 7]
    whitening = fit_frontend(clips.astype("f4"), speakers.astype(str)).whitening
    assert whitening[0, 0] < 0.4 * whitening[1, 1]
    np.testing.assert_array_equal(fit_frontend(clips.astype("f4"), np.full(1200, "")).denoising, np.eye(8))


def test_rivals_keep_to_the_bytes_and_improve_with_them(sets):
    results = sweep(
        sets, methods=["itq", "opq", "rabitq"], bits=[5, 72, 88], opq_block_bits=4, opq_axes_per_bit=1
    )
    assert ("rabitq", 5) not in results
    for (_, bits), result in results.items():
        assert result.metrics["stored_bytes"] == -(-bits // 8)
    for method, narrow in {"itq": 5, "opq": 5, "rabitq": 72}.items():
        assert 0.05 < results[method, narrow].metrics["test/top1"] < results[method, 88].metrics["test/top1"]


@pytest.mark.parametrize("method", ["rq", "lsq"])
def test_additive_rivals_keep_to_the_bytes_and_improve_with_them(sets, method, monkeypatch):
    monkeypatch.setattr(decoded, "TRAINING_ENTRIES", 2048)
    results = sweep(sets, methods=method, bits=[5, 8, 24], stage_bits=4)
    assert [results[method, bits].metrics["stored_bytes"] for bits in (5, 8, 24)] == [1, 1, 3]
    assert 0.05 < results[method, 5].metrics["test/top1"] < results[method, 24].metrics["test/top1"]
    alone = sweep(sets, methods=method, bits=8, stage_bits=4)
    assert alone[method, 8].metrics["test/eer"] == results[method, 8].metrics["test/eer"]


def test_the_codes_import_without_the_heavy_libraries():
    heavy = {"faiss", "ray", "mlflow", "speechbrain"}
    script = f"import sys, evenvoice.codes.trials; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_nested_doubles_obae_and_matches_the_rivals_on_speech_commands(shared):
    sets = retrieval_sets(read_embeddings(shared / "data/embeddings/speech-commands.npz"))
    space = CodeSpace(methods=["nested", "itq", "opq"], bits=[40, 256], opq_block_bits=4, opq_axes_per_bit=1)
    training = Training(sets.train, sets.train_speakers, torch.device("cpu"))
    trials = [trial for pack in plan_packs(space, [0], 192) for trial in pack if trial.bits == 40]
    codes = {trial.method: family_of(trial.method).fit(trial, training).scorer for trial in trials}
    top1 = {method: top_k_accuracy(code, sets.test)[1] for method, code in codes.items()}
    assert top1["nested"] > max(0.35, top1["itq"] - 0.01, top1["opq"] - 0.01)
