"""The settings that validation chose, among those that a sweep varied."""

from collections import defaultdict
from collections.abc import Sequence

from evenvoice.emotion.variants import variant_named
from evenvoice.results.folder import Sweep, Trial


def varied(trials: Sequence[Trial]) -> list[str]:
    """The parameters in which these trials differ, but for the seed."""
    values = defaultdict(set)
    for trial in trials:
        for name, value in trial.params.items():
            values[name].add(value)
    return [name for name, own in values.items() if len(own) > 1 and name != "seed"]


def is_trained(trial: Trial) -> bool:
    return trial.kind == "codes" or not variant_named(trial.name).is_adjustment


def winning_settings(sweep: Sweep, chosen: Trial) -> str:
    """As `name=value, ...`, or empty if nothing but λ was varied. An adjustment has its baseline's."""
    contest = chosen.contest if is_trained(chosen) else ("baseline", None)
    names = varied([trial for trial in sweep.trials if trial.contest == contest])
    return "" if names == ["lambda"] else ", ".join(f"{name}={chosen.params[name]}" for name in names)
