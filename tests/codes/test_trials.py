from dataclasses import replace

import numpy as np
import pytest
import torch

from evenvoice.codes.protocol import retrieval_sets
from evenvoice.codes.scoring import Code, top_k_accuracy
from evenvoice.codes.space import CodeSpace, plan_packs
from evenvoice.codes.trials import train_pack
from evenvoice.store.embeddings import read_embeddings

CPU = torch.device("cpu")
PAPER_METHODS = ["dense", "pca", "oae", "lsh", "pca_lsh", "obae"]
SPACE = CodeSpace(methods=PAPER_METHODS, bits=[5, 32], train_bits=32, epochs=40, batch_size=128)


def sweep(space, sets, device=CPU, seed=0):
    return {
        (trial.method, trial.bits): result
        for pack in plan_packs(space, [seed], sets.dimension)
        for trial, result in train_pack(pack, sets, device)
    }


def scores(result):
    """The figures that repeat from run to run."""
    return {
        key: value for key, value in result.metrics.items() if "speed/" not in key and not np.isnan(value)
    }


@pytest.fixture(scope="module")
def sets(synthetic_corpus):
    return retrieval_sets(synthetic_corpus(train=80, test=30))


@pytest.fixture(scope="module")
def results(sets):
    return sweep(SPACE, sets)


@pytest.mark.parametrize("method", ["pca", "oae", "lsh", "pca_lsh", "obae"])
def test_a_longer_code_finds_more_speakers(results, method):
    short, long = results[method, 5].metrics, results[method, 32].metrics
    assert 2 / 30 < short["test/top1"] < long["test/top1"] <= long["test/top3"] <= long["test/top5"]
    assert short["valid/top1"] < long["valid/top1"]


def test_float_codes_stop_at_the_dimension_and_dense_is_always_whole(results):
    assert scores(results["dense", 5]) == scores(results["dense", 32])
    assert scores(results["pca", 32]) == pytest.approx(scores(results["dense", 32]))
    stored = [
        results[key].metrics["stored_bytes"] for key in [("oae", 5), ("oae", 32), ("obae", 5), ("lsh", 32)]
    ]
    assert stored == [4 * 5, 4 * 24, 1, 4]


@pytest.mark.parametrize("method", ["pca", "oae", "lsh", "obae"])
def test_a_short_code_is_a_prefix_of_the_long_one(results, method):
    short, long = results[method, 5].weights["encoder"], results[method, 32].weights["encoder"]
    np.testing.assert_array_equal(short, long[:5])


def test_obae_learns_and_its_weights_give_its_accuracy(results, sets):
    result = results["obae", 32]
    losses = result.curves["train/loss"]
    assert len(losses) == 40
    assert losses[-1] < 0.6 * losses[0]
    code = Code(result.weights["encoder"], binary=True)
    assert top_k_accuracy(code, sets.test)[1] == result.metrics["test/top1"]
    assert (
        top_k_accuracy(replace(code, encoder=code.encoder[:5]), sets.test)[1]
        > (top_k_accuracy(replace(code, encoder=code.encoder[-5:]), sets.test)[1])
    )


def test_a_trial_alone_equals_that_trial_in_its_pack(results, sets):
    for pack in plan_packs(SPACE, [0], sets.dimension):
        for trial in pack[::-2]:
            [(_, alone)] = train_pack([trial], sets, CPU)
            assert scores(alone) == scores(results[trial.method, trial.bits])


def test_seeds_give_other_codes(results, sets):
    others = sweep(SPACE, sets, seed=1)
    for method in ("lsh", "pca_lsh", "oae", "obae"):
        assert not np.allclose(others[method, 5].weights["encoder"], results[method, 5].weights["encoder"])


def test_test_clips_cannot_affect_validation(results, synthetic_corpus):
    corpus = synthetic_corpus(train=80, test=30)
    corpus.vectors[corpus.splits == "test"] += 3
    for key, result in sweep(SPACE, retrieval_sets(corpus)).items():
        assert result.metrics["valid/top1"] == results[key].metrics["valid/top1"]


def test_fewer_clips_than_dimensions_are_enough(synthetic_corpus):
    sets = retrieval_sets(synthetic_corpus(clips=40, dimension=768, train=14, valid=3, test=5))
    for result in sweep(
        CodeSpace(methods=[*PAPER_METHODS, "nested"], bits=40, train_bits=40, epochs=30), sets
    ).values():
        assert result.metrics["test/top1"] > 0.6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_trains_as_well_as_the_cpu_and_repeats_itself(results, sets):
    first, second = (sweep(SPACE, sets, torch.device("cuda")) for _ in range(2))
    for key in [("oae", 32), ("obae", 32)]:
        assert scores(first[key]) == scores(second[key])
        # The devices draw different noise.
        assert first[key].metrics["test/top1"] == pytest.approx(results[key].metrics["test/top1"], abs=0.15)
        expected_loss = np.mean(results[key].curves["train/loss"][-10:])
        assert np.mean(first[key].curves["train/loss"][-10:]) == pytest.approx(expected_loss, rel=0.15)


def test_obae_beats_hashing_on_speech_commands(shared):
    sets = retrieval_sets(read_embeddings(shared / "data/embeddings/speech-commands.npz"))
    space = CodeSpace(methods=["dense", "lsh", "pca_lsh", "obae"], bits=40, train_bits=80, epochs=60)
    top1 = {method: result.metrics["test/top1"] for (method, _), result in sweep(space, sets).items()}
    assert top1["dense"] == pytest.approx(0.72, abs=0.005)
    assert top1["obae"] > 0.17 > max(top1["pca_lsh"], top1["lsh"])
