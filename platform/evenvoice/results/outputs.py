"""The tables and pages of a run folder, which users open and may make their own."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from evenvoice.corpora.manifest import PART_COLUMNS
from evenvoice.corpora.scales import SCALE_COLUMN, scale_column
from evenvoice.corpora.targets import PREDICTED, PROBABILITY, is_prediction
from evenvoice.results.folder import ATTEMPT, ATTEMPTS_TRIALS, RunFolder, Trial
from evenvoice.store.outputs import SKIPPED, Layout

_IN_TABLE_2 = re.compile(
    r"variant|parameter|setting|needs_several_clips|verdict|seeds|synthetic|test_set"
    r"|(ccc|uar|recall|spread|discrimination_[^/]+|against_shrinking)(/.+)?"
)
_FIRST_IN_TRIALS = ["trial", "kind", "status", "selected"]

UNSCORED_COLUMNS = ["path", "split", *PART_COLUMNS, SCALE_COLUMN]
"""The clips' columns that a table of predictions leaves out."""
REPORT = {
    "report.html": Layout.of_text("report", 'name="evenvoice-stamp"'),
    "table2.csv": Layout.of_csv(
        "Table 2", lambda columns: "synthetic" in columns and all(map(_IN_TABLE_2.fullmatch, columns))
    ),
    "table2.tex": Layout.of_text("Table 2", r"% Needs \usepackage{booktabs,graphicx}"),
}


def predictions_path(folder: RunFolder, trial: Trial) -> Path:
    return folder.path / "predictions" / f"{trial.name}-seed{trial.params['seed']}.csv"


def predictions_layout(folder: RunFolder) -> Layout:
    """A table of predictions has no other columns than the ratings and those of the folder's clips."""

    def fits(columns: list[str]) -> bool:
        known = set(folder.clip_columns() or columns).difference(UNSCORED_COLUMNS)
        rated = [name for name, after in pairwise(columns) if after == name + PREDICTED and name in known]
        if not rated or len(columns) <= 2:
            return False
        own = tuple(name + PROBABILITY for name in rated)
        known |= {made for name in rated for made in (name + PREDICTED, scale_column(name))}
        return is_prediction(columns[-1]) and all(name in known or name.startswith(own) for name in columns)

    return Layout.of_csv("table of test predictions", fits)


def run_outputs(folder: RunFolder, trials: Iterable[Trial] = ()) -> dict[Path, Layout]:
    """What a run may replace, with the predictions of any of these trials."""
    layouts = REPORT | {
        "trials.csv": Layout.of_csv("table of trials", lambda columns: _are_of_sweep(folder, columns)),
        "skipped.csv": SKIPPED,
        ATTEMPT: Layout.of_text("record of a run", '{\n "format": '),
        ATTEMPTS_TRIALS: Layout.of_csv("table of trials", lambda columns: columns[:4] == _FIRST_IN_TRIALS),
    }
    return {folder.path / name: layout for name, layout in layouts.items()} | {
        predictions_path(folder, trial): predictions_layout(folder)
        for trial in trials
        if trial.kind == "emotion"
    }


def _are_of_sweep(folder: RunFolder, columns: list[str]) -> bool:
    """Whether each column is a parameter or a figure of the folder's trials, as far as their records tell."""
    if columns[:4] != _FIRST_IN_TRIALS:
        return False
    if not folder.has_sweep():
        return True
    sweep, unknown = folder.read_sweep(), {name for name in columns[4:] if "/" not in name}
    for trial in sweep.trials:
        result = folder.result(trial)
        if not unknown or not (result or trial.key in sweep.failures or trial.key in sweep.stopped):
            return True
        unknown -= {*trial.params, *(result["metrics"] if result else sweep.stopped.get(trial.key, ()))}
    return not unknown
