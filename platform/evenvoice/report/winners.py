"""The winning settings of a sweep, or of each of its folds, for the terminal and the page."""

from collections import defaultdict

from evenvoice.results.folder import RunFolder, Sweep
from evenvoice.results.winners import is_trained, winning_settings


def winners(folder: RunFolder, sweep: Sweep) -> dict[str, str]:
    """The settings, under the name of what they won for."""
    if not sweep.is_pooled:
        return _of_one(sweep)
    return {
        f"fold {fold.path.name}, {name}": settings
        for fold in folder.folds()
        for name, settings in _of_one(fold.read_sweep()).items()
    }


def _of_one(sweep: Sweep) -> dict[str, str]:
    widths = defaultdict(list)
    for (name, bits), trial in {trial.contest: trial for trial in sweep.chosen()}.items():
        if is_trained(trial) and (settings := winning_settings(sweep, trial)):
            widths[name, settings].append(bits)
    return {
        name + (f" at {', '.join(map(str, bits))} bits" if any(bits) else ""): settings
        for (name, settings), bits in widths.items()
    }
