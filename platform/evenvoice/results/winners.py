"""The settings that validation chose, among those that a sweep varied."""

from collections import defaultdict
from collections.abc import Sequence

from evenvoice.emotion.space import IDLE
from evenvoice.emotion.variants import variant_named
from evenvoice.results.folder import Sweep, Trial


def settings_of(trial: Trial) -> dict[str, str | int | float]:
    """Its parameters, with those that are left out where they change nothing."""
    idle = IDLE.items() if trial.kind == "emotion" else ()
    return trial.params | {name: value for name, value in idle if name not in trial.params}


def varied(trials: Sequence[Trial]) -> list[str]:
    """The parameters in which these trials differ, but for the seed."""
    values = defaultdict(set)
    for trial in trials:
        for name, value in settings_of(trial).items():
            values[name].add(value)
    return [name for name, own in values.items() if len(own) > 1 and name != "seed"]


def is_trained(trial: Trial) -> bool:
    return trial.kind == "codes" or not variant_named(trial.name).is_adjustment


def winning_settings(sweep: Sweep, chosen: Trial) -> str:
    """As `name=value, ...`, or empty if nothing but λ was varied. An adjustment has its baseline's."""
    contest = chosen.contest if is_trained(chosen) else ("baseline", None)
    names = varied([trial for trial in sweep.trials if trial.contest == contest])
    return "" if names == ["lambda"] else ", ".join(f"{name}={settings_of(chosen)[name]}" for name in names)
