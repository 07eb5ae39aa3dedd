import numpy as np
import pytest

from evenvoice.codes import orderliness
from evenvoice.codes.baselines import principal_axes, random_hyperplanes
from evenvoice.codes.protocol import RetrievalTask, retrieval_sets
from evenvoice.codes.scoring import Code, detection_figures, top_k_accuracy
from evenvoice.codes.speed_test import nearest_by_loop, speed_test
from evenvoice.codes.tree import sorting_order


@pytest.fixture(scope="module")
def sets(synthetic_corpus):
    return retrieval_sets(synthetic_corpus(train=80, test=30))


def test_principal_components_are_ordered(sets):
    axes = principal_axes(sets.train)
    curves = orderliness.orderliness(axes, axes, sets.test)
    variances = np.reshape(curves[orderliness.VARIANCE], (3, 8)).sum(axis=1)
    assert variances.sum() == pytest.approx(1, abs=1e-4)
    assert variances[0] > variances[1] > variances[2]
    assert curves[orderliness.TOP1_SO_FAR][0] == curves[orderliness.TOP1_ALONE][0]
    assert curves[orderliness.TOP1_SO_FAR][-1] == top_k_accuracy(Code(None, binary=False), sets.test)[1]


@pytest.mark.parametrize("bits", [3, 9, 70])
def test_the_tree_answers_exactly_the_queries_with_an_equal_code(sets, bits):
    code = Code(random_hyperplanes(bits, sets.dimension, 0), binary=True)
    equal = code.encode(sets.test.queries) @ code.encode(sets.test.gallery).T == bits
    credit = equal[np.arange(len(equal)), sets.test.targets] / equal.sum(axis=1).clip(1)
    figures = speed_test(code, sets.test)
    assert figures["test/tree_answered"] == equal.any(axis=1).mean()
    assert figures["test/tree_top1"] == pytest.approx(credit.mean())


def test_long_codes_sort_by_all_their_bytes_and_then_by_name():
    rng = np.random.default_rng(0)
    codes, names = rng.integers(2, size=(2000, 10), dtype=np.uint8) * 200, rng.permutation(2000)
    expected = sorted(range(2000), key=lambda row: (codes[row].tobytes(), names[row]))
    assert sorting_order(codes, names.take).tolist() == expected


def test_the_papers_loop_finds_the_nearest_entry(sets):
    assert nearest_by_loop(2 * sets.test.gallery[11], sets.test.gallery, binary=False) == 11


def test_the_gallerys_order_changes_no_figure_of_a_code_full_of_ties(sets):
    code, task = Code(random_hyperplanes(6, sets.dimension, 0), binary=True), sets.test
    backwards = RetrievalTask(task.gallery[::-1], task.queries, len(task.gallery) - 1 - task.targets)
    figures = detection_figures(code, task)
    assert figures == pytest.approx(detection_figures(code, backwards), nan_ok=True)
    assert detection_figures(Code(None, binary=False), task)["eer"] < figures["eer"] < 0.5
