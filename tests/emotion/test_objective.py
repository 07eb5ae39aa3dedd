"""The loss, the sampler and the rule of choice."""

import numpy as np
import pytest
import torch

from evenvoice.emotion.losses import ccc_loss, discrimination_penalty
from evenvoice.emotion.sampler import Sampler
from evenvoice.emotion.selection import contenders
from evenvoice.emotion.space import EmotionSpace
from evenvoice.metrics.agreement import ccc
from evenvoice.metrics.discrimination import Groups, discrimination

TRIAL = EmotionSpace().packs(["fair_speaker"], [(1,)], [0])[0][0]


@pytest.mark.parametrize("seed", range(5))
def test_the_losses_equal_the_metrics(seed):
    random = np.random.default_rng(seed)
    labels, predictions = random.normal(size=(26, 3)), random.normal(0.3, 0.5, (26, 3))
    stacked = torch.tensor(predictions)[None]
    assert ccc_loss(stacked, torch.tensor(labels))[0].numpy() == pytest.approx(1 - ccc(labels, predictions))
    groups = Groups(np.repeat([0, 1, 2, 3, -1], [6, 6, 6, 6, 2]))
    assert discrimination_penalty(stacked, 4, 6)[0].numpy() == pytest.approx(
        discrimination(predictions, groups)
    )


@pytest.mark.parametrize("clips", [1, 8])
def test_constant_labels_and_predictions_give_finite_gradients(clips):
    predictions = torch.zeros(1, clips, 3, requires_grad=True)
    (
        ccc_loss(predictions, torch.zeros(clips, 3)) + discrimination_penalty(predictions, 1, clips)
    ).sum().backward()
    assert predictions.grad.isfinite().all()


@pytest.mark.parametrize(
    ("sizes", "runs", "run_length"), [([32] * 8, 4, 32), ([300, 212], 2, 64), ([32, 40, 500], 3, 42)]
)
def test_grouped_batches_hold_equal_runs_of_distinct_groups(sizes, runs, run_length):
    codes = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    sampler = Sampler(TRIAL, len(codes), Groups(codes, 32))
    batches = np.concatenate([sampler.batches(epoch) for epoch in range(1, 6)])
    for batch in codes[batches].reshape(-1, runs, run_length):
        assert (batch == batch[:, :1]).all()
        assert len(set(batch[:, 0])) == runs
    assert set(codes[batches].flat) == set(codes)


def test_the_first_epoch_is_plain_and_covers_every_clip():
    sampler = Sampler(TRIAL, 129, Groups(np.arange(129) % 4, 32))
    assert not sampler.is_grouped(0)
    assert sampler.batches(0).shape == (2, 128)
    assert set(sampler.batches(0).flat) == set(range(129))


def test_clips_of_small_or_unknown_groups_still_train_outside_the_runs():
    codes = np.repeat([0, 1, 2, -1], [100, 100, 5, 51])
    sampler = Sampler(TRIAL, len(codes), Groups(codes, 32))
    in_runs, after = np.hsplit(sampler.batches(1), [sampler.runs * sampler.run_length])
    assert set(codes[in_runs].flat) == {0, 1}
    assert set(after.flat) == set(range(200, 256))


@pytest.mark.parametrize("seed", range(20))
def test_the_choice_follows_the_papers_rule_at_every_epoch(seed):
    random = np.random.default_rng(seed)
    scores, unfairness = np.linspace(0.4, 0.7, 30) + random.normal(0, 0.03, 30), random.random(30)
    kept = []
    for epochs in range(1, 31):
        eligible = [epoch for epoch in range(epochs) if scores[epoch] >= 0.9 * max(scores[:epochs])]
        before, kept = kept, contenders(scores[:epochs], unfairness[:epochs], 0.9)
        assert kept[0] == min(eligible, key=lambda epoch: unfairness[epoch])
        assert set(kept) <= {*before, epochs - 1}


def test_the_baseline_takes_its_best_ccc_and_nan_is_never_chosen():
    assert contenders([0.5, np.nan, 0.52, 0.51], None, 0.9) == [2]
    assert contenders([0.5, 0.5], [np.nan, 0.3], 0.9) == [1]
    assert contenders([-0.1, -0.5], [0.3, 0.1], 0.9) == [0]
    assert contenders([np.nan], None, 0.9) == []
