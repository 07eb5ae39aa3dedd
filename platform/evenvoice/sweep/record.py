"""Fills in a sweep's record: its trials before they train, and validation's choices afterwards."""

from typing import Any

from evenvoice.corpora.manifest import is_synthetic
from evenvoice.dataset.corpus import Corpus
from evenvoice.emotion.scoring import label_scores
from evenvoice.emotion.space import EmotionSpace
from evenvoice.results.choice import choose
from evenvoice.results.folder import RunFolder, Sweep
from evenvoice.results.publishing import announce, new_sweep
from evenvoice.results.recommendation import rank_variants
from evenvoice.sweep.adjustments import adjust_baselines
from evenvoice.sweep.plan import Plan


def begin_sweep(folder: RunFolder, space: dict[str, Any], corpus: Corpus, plan: Plan) -> Sweep:
    """Record the sweep that is about to run, with the search space that it came from."""
    sweep = new_sweep(folder, space, is_synthetic(corpus.clips), plan.notes)
    sweep.trials, sweep.clusters = list(plan.trials.values()), plan.clusters
    if plan.emotion:
        sweep.describe(plan.emotion.targets, corpus.groups)
        sweep.labels = label_scores(plan.emotion.test)
    announce(folder, sweep)
    return sweep


def conclude_sweep(
    folder: RunFolder, sweep: Sweep, section: EmotionSpace | None, plan: Plan, failures: dict[str, str]
) -> Sweep:
    """Choose among the finished trials, and add the variants that adjust the chosen baselines."""
    trials, by_key = list(plan.trials.values()), plan.by_key()
    draws = (draw for study in plan.studies for draw in study.draws)
    stopped = {
        key: figures
        for draw in draws
        for key, figures in draw.stopped.items()
        # Another search in this folder may have trained the same trial to its end.
        if not folder.result(by_key[key][1])
    }
    sweep = sweep.model_copy(update={"trials": trials, "stopped": stopped})
    chosen = choose(folder, trials)
    baselines = [trial for trial in chosen if trial.params.get("variant") == "baseline"]
    adjusted, chosen_adjusted = adjust_baselines(folder, baselines, section, plan, sweep.commit)
    selected = [trial.key for trial in chosen + chosen_adjusted]
    of_trials = [note for trial in chosen for note in (folder.result(trial) or {}).get("notes", ())]
    notes = sweep.notes + list(dict.fromkeys(of_trials))
    sweep = sweep.model_copy(
        update={"trials": sweep.trials + adjusted, "failures": failures, "selected": selected, "notes": notes}
    )
    if plan.clips is not None:
        sweep.ranking = rank_variants(folder, sweep, [(folder, sweep, plan.clips)])
    return sweep
