"""What a sweep's parent run says: the answer, the chosen models, their means over the seeds, and links."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import pandas as pd

from evenvoice.bundles.format import CARD
from evenvoice.report.answer import Answer
from evenvoice.results.folder import RunFolder, Trial
from evenvoice.runtime.mlflow.runs import BUNDLE_TAG, PARENT_TAG, Run

_IN_TABLE = re.compile(r"valid/(ccc|uar|top1)|test/(ccc|uar|top1|discrimination_residual)|stored_bytes")
_IN_METRICS = re.compile(r"(valid|test)/[^/]+|stored_bytes")
_CUT = "\n\nThe rest are among this run's metrics.\n"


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


def trials_link(experiment: str, kind: str, condition: str = "tags.selected LIKE '%'") -> str:
    """A list without any parent, which "Select all" would draw as a trial. Every trial has that tag."""
    return list_link(experiment, condition, "valid/top1" if kind == "codes" else "valid/ccc")


def description(
    parent: Run,
    chosen: list[Choice],
    runs: Mapping[str, Run],
    notes: list[str],
    most: int,
    answer: Answer | None = None,
) -> str:
    """Markdown of at most `most` characters. A table that is too long loses its links, and then its end."""
    children = f"tags.`{PARENT_TAG}` = '{parent.id}'"
    everything = trials_link(parent.experiment, parent.kind, children)
    selected = trials_link(parent.experiment, parent.kind, f"{children} and tags.selected = 'true'")
    start = f"[All trials]({everything}) · [The chosen trials]({selected})\n\n"
    if answer:
        points = (f"- **{question}:** {_plain(said)}\n" for question, said in answer.points.items())
        start = f"**{_plain(answer.headline)}**\n\n{''.join(points)[: most // 3]}\n{start}"
    end = "".join(f"\n{_plain(note)}\n" for note in notes)[: most // 2]
    room = most - len(start) - len(end)
    if len(table := _table(chosen, runs)) > room and len(table := _table(chosen, {})) > room:
        table = table[: room - len(_CUT)].rpartition("\n")[0] + _CUT
    return start + table + end


def _table(chosen: list[Choice], runs: Mapping[str, Run]) -> str:
    if not chosen:
        return ""
    columns = list(dict.fromkeys(name for one in chosen for name in one.means if _IN_TABLE.fullmatch(name)))
    rows = [["Model", *map(_plain, columns), "Seeds"], ["---"] * (len(columns) + 2)]
    for one in chosen:
        means = [_figure(name, one.means.get(name)) for name in columns]
        seeds = " ".join(_seed(trial, runs.get(trial.key)) for trial in one.trials)
        rows.append([_plain(f"{one.name} {strength(one.trials[0])}"), *means, seeds])
    heading = "Validation chose these models. The figures are means over the seeds.\n\n"
    return heading + "".join(f"|{'|'.join(cells)}|\n" for cells in rows)


def _figure(name: str, mean: float | None) -> str:
    return "" if mean is None else f"{mean:.0f}" if name == "stored_bytes" else f"{mean:.3f}"


def strength(trial: Trial) -> str:
    """The setting that a variant's trials differ in. The baseline and the codes have none."""
    shown = {"scale": "scale", "share": "share"} | ({"lambda": "λ"} if trial.params.get("lambda") else {})
    return " ".join(f"{shown[key]}={trial.params[key]:.3g}" for key in shown if key in trial.params)


def _seed(trial: Trial, run: Run | None) -> str:
    if not run or BUNDLE_TAG not in run.tags:
        return str(trial.params["seed"])
    card = f"#/experiments/{run.experiment}/runs/{run.id}/artifacts/model/{CARD}"
    return f"[seed {trial.params['seed']}]({card})"


def _plain(text: str) -> str:
    """Notes hold users' names for columns and files, which must not be read as Markdown or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&~#]", lambda found: f"&#{ord(found[0])};", text.strip())
