"""What a sweep's parent run says: the chosen models, their means over the seeds, and links to them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import pandas as pd

from evenvoice.results.folder import RunFolder, Trial
from evenvoice.runtime.mlflow.runs import BUNDLE_TAG, PARENT_TAG, Run

_IN_TABLE = re.compile(r"valid/(ccc|uar|top1)|test/(ccc|uar|top1|discrimination_residual)|stored_bytes")
_IN_METRICS = re.compile(r"(valid|test)/[^/]+|stored_bytes")


@dataclass(frozen=True)
class Choice:
    """The setting that validation chose for a variant, or for a method and width."""

    name: str
    trials: list[Trial]
    """One a seed."""
    means: dict[str, float]


def choices(folder: RunFolder, chosen: Iterable[Trial]) -> list[Choice]:
    by_name = defaultdict(list)
    for trial in chosen:
        name, bits = trial.contest
        by_name[f"{name}-{bits}bits" if bits else name].append(trial)
    found = []
    for name, trials in by_name.items():
        figures = pd.DataFrame([(folder.result(trial) or {}).get("metrics", {}) for trial in trials])
        means = figures[list(filter(_IN_METRICS.fullmatch, figures))].mean(skipna=False)
        found.append(Choice(name, trials, means.dropna().to_dict()))
    return found


def list_link(experiment: str, condition: str, order: str | None = None) -> str:
    """A page of MLflow's UI. When it is sorted by a metric, the UI does not add the runs' parents."""
    query = {"workflowType": "machine_learning", "searchFilter": condition}
    query |= {"orderByKey": f"metrics.`{order}`", "orderByAsc": "false"} if order else {}
    return f"#/experiments/{experiment}/runs?{urlencode(query, quote_via=quote)}"


def description(
    parent: Run, chosen: list[Choice], runs: Mapping[str, Run], notes: list[str], most: int
) -> str:
    """Markdown of at most `most` characters. The table loses its last rows first."""
    children, order = (
        f"tags.`{PARENT_TAG}` = '{parent.id}'",
        "valid/top1" if parent.kind == "codes" else "valid/ccc",
    )
    everything = list_link(parent.experiment, children, order)
    selected = list_link(parent.experiment, f"{children} and tags.selected = 'true'", order)
    start = f"[All trials]({everything}) · [The chosen trials]({selected})\n\n"
    end = "".join(f"\n{_plain(note)}\n" for note in notes)[: most // 2]
    if not chosen:
        return start + end
    columns = list(dict.fromkeys(name for one in chosen for name in one.means if _IN_TABLE.fullmatch(name)))
    start += (
        "Validation chose these. The figures are means over the seeds, and each seed links to its model.\n\n"
    )
    start += _row(["Model", *map(_plain, columns), "Seeds"]) + _row(["---"] * (len(columns) + 2))
    rows = [
        _row(
            [
                _plain(f"{one.name} {strength(one.trials[0])}"),
                *(
                    f"{one.means[name]:.{3 * ('/' in name)}f}" if name in one.means else ""
                    for name in columns
                ),
                " ".join(_seed(trial, runs.get(trial.key)) for trial in one.trials),
            ]
        )
        for one in chosen
    ]
    cut = "\nThe rest are among this run's metrics.\n"
    while len(start) + sum(map(len, rows)) + len(cut) + len(end) > most and rows:
        rows.pop()
    return start + "".join(rows) + cut * (len(rows) < len(chosen)) + end


def strength(trial: Trial) -> str:
    """The setting that a variant's trials differ in. The baseline and the codes have none."""
    shown = {"lambda": "λ", "scale": "scale", "share": "share"}
    return " ".join(f"{shown[key]}={trial.params[key]:.3g}" for key in shown if trial.params.get(key))


def _seed(trial: Trial, run: Run | None) -> str:
    if not run or BUNDLE_TAG not in run.tags:
        return str(trial.params["seed"])
    return f"[{trial.params['seed']}](#/experiments/{run.experiment}/runs/{run.id}/artifacts)"


def _row(cells: Iterable[str]) -> str:
    return f"|{'|'.join(cells)}|\n"


def _plain(text: str) -> str:
    """Notes hold users' names for columns and files, which must not be read as Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&~#]", lambda found: f"&#{ord(found[0])};", text.strip())
