"""The queue's rules, without processes."""

from types import SimpleNamespace

import pytest

from evenvoice.codes.space import CodeSpace, plan_packs
from evenvoice.emotion.space import EmotionSpace
from evenvoice.results.folder import RunFolder
from evenvoice.store.results import TrialResult
from evenvoice.sweep.pack_queue import PackQueue
from evenvoice.sweep.plan import Plan


@pytest.fixture
def sweep(tmp_path):
    folder, trials = RunFolder(tmp_path), {}

    def queue(workers=1, lambdas=(1, 2, 3, 4)):
        plan = Plan(
            emotion_packs=EmotionSpace(lambdas=lambdas).packs({"fair_speaker": "speaker"}, [(1,)], [0])
        )
        plan.add("emotion", plan.emotion_packs, "data")
        trials.update({trial.key: trial for trial in plan.trials.values()})
        pending = {trial.key for trial in plan.trials.values() if not folder.is_finished(trial)}
        return PackQueue(plan, pending, folder, workers)

    def finish(*keys):
        for key in keys:
            folder.save(trials[key], TrialResult(metrics={}), "")

    def waiting(queue):
        return [[trials[key].params["lambda"] for key in pack.keys] for pack in queue.waiting]

    return SimpleNamespace(queue=queue, finish=finish, waiting=waiting)


def test_a_pack_keeps_its_members_unless_it_has_no_checkpoint_and_the_workers_change(sweep):
    first = sweep.queue()
    sweep.finish(first.waiting[0].keys[0])
    assert sweep.waiting(sweep.queue()) == [[1, 2, 3, 4]]
    assert not first.mark.exists()
    assert sorted(sweep.waiting(sweep.queue(workers=8))) == [[2], [3], [4]]


def test_a_dear_code_starts_before_the_emotion_packs_and_a_quick_one_after(tmp_path):
    plan = Plan(
        emotion_packs=EmotionSpace().packs({"fair_speaker": "speaker"}, [(1,)], [0]),
        code_packs=plan_packs(CodeSpace(methods=["lsh", "opq"]), [0], 192),
    )
    plan.add("emotion", plan.emotion_packs, "data")
    plan.add("codes", plan.code_packs, "data")
    names = {trial.key: trial.name for trial in plan.trials.values()}
    waiting = PackQueue(plan, names, RunFolder(tmp_path), 1).waiting
    assert list(dict.fromkeys(names[pack.keys[0]] for pack in waiting)) == ["opq", "fair_speaker", "lsh"]


def test_a_checkpoint_serves_other_workers_and_other_grids(sweep):
    checkpoint = sweep.queue().waiting[0].checkpoint
    checkpoint.write_text("state")
    assert sweep.waiting(sweep.queue(8, lambdas=(1, 2, 3, 4, 5))) == [[1, 2, 3, 4], [5]]
    narrower = sweep.queue(2, lambdas=(2, 3))
    assert sweep.waiting(narrower) == [[2, 3]]
    assert narrower.waiting[0].checkpoint.read_text() == "state"
    sweep.queue(lambdas=(9,))
    assert not checkpoint.exists()


def test_a_split_is_remembered_and_a_lone_model_gets_a_whole_gpu_before_it_fails(sweep):
    queue = sweep.queue()
    queue.waiting[0].checkpoint.write_text("state")
    queue.ran_out_of_memory(queue.take(), "", had_whole_gpu=False)
    queue = sweep.queue()
    assert sweep.waiting(queue) == [[1, 3], [2, 4]]
    assert [pack.checkpoint.read_text() for pack in queue.waiting] == ["state"] * 2
    for _ in range(2):
        queue.ran_out_of_memory(queue.take(), "", had_whole_gpu=False)
    assert queue.waiting[0].needs_whole_gpu
    assert not queue.failures
    queue.ran_out_of_memory(alone := queue.take(), "", had_whole_gpu=True)
    assert list(queue.failures) == alone.keys
    assert sweep.waiting(queue) == [[3], [2, 4]]


@pytest.mark.parametrize(("lost_a_node", "rounds"), [(False, 1), (True, 4)])
def test_crashes_are_bounded_and_lost_nodes_count_for_less(sweep, lost_a_node, rounds):
    queue = sweep.queue(lambdas=(1,))
    for _ in range(rounds):
        queue.kept_dying(queue.take(), lost_a_node)
    assert not queue.waiting
    assert len(queue.failures) == 1


def test_a_new_checkpoint_forgives_deaths_and_a_pack_that_stands_still_is_split(sweep):
    queue = sweep.queue(lambdas=(1, 2))
    (pack := queue.take()).checkpoint.write_text("state")
    queue.kept_dying(pack, lost_a_node=False)
    assert sweep.waiting(queue) == [[1, 2]]
    queue.kept_dying(queue.take(), lost_a_node=False)
    assert sweep.waiting(queue) == [[1], [2]]


def test_a_model_without_an_outcome_trains_once_more(sweep):
    queue = sweep.queue(lambdas=(1, 2))
    sweep.finish(queue.waiting[0].keys[0])
    queue.ended(queue.take(), {})
    assert sweep.waiting(queue) == [[2]]
    queue.ended(queue.take(), {})
    assert list(queue.failures.values()) == ["its worker left no result"]
    assert not queue.unsettled
