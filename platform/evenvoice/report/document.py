"""The page: the answer, and then each section that the sweep has something for."""

import math
from collections import Counter
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import jinja2
import pandas as pd
import yaml

from evenvoice.audit.estimates import Estimate
from evenvoice.audit.wording import ends, explain, number, printable, with_interval
from evenvoice.report import fairness, remarks, robustness, speaker_search, speakers, tuning
from evenvoice.report.answer import answers
from evenvoice.report.code_tables import Best
from evenvoice.report.contents import Report

SECTIONS: dict[str, tuple[str, Callable[[Report], dict[str, Any] | None]]] = {
    "fairness": ("Accuracy and fairness", fairness.section),
    "validation": ("Emotion on the validation split", fairness.validation_section),
    "classes": ("Classes", fairness.classes_section),
    "speakers": ("Speakers", speakers.section),
    "groups": ("Other groups", speakers.groups_section),
    "robustness": ("Robustness", robustness.section),
    "clusters": ("Pseudo-speakers", speakers.clusters_section),
    "search": ("Speaker search", speaker_search.section),
    "tuning": ("Settings", tuning.section),
}
"""Under the name of its template, each section's title and the function that gives the template its values.

A section whose function returns None is left out.
"""
_MOST_COLUMNS = 7  # As many as an A4 page holds.


def render(report: Report, stamp: str) -> str:
    sweep, results, templates = report.sweep, report.results, _templates()
    templates.globals |= {
        "sweep": sweep,
        "results": results,
        "basis": remarks.basis(sweep),
        "speaker": remarks.voice_name(results.voice) if results and results.voice else "speaker",
        "footnote": remarks.footnote(results) if results else "",
    }
    sections = [
        {"id": name, "title": title, "body": templates.get_template(f"{name}.html").render(values)}
        for name, (title, gather) in SECTIONS.items()
        if (values := gather(report))
    ]
    return templates.get_template("page.html").render(
        stamp=stamp,
        name=report.folder.path.resolve().name,
        warnings=report.folder.attempt_notes() + [remarks.SYNTHETIC] * sweep.synthetic,
        answers=answers(report).values(),
        notes=remarks.sweep_notes(report),
        sections=sections,
        failures=Counter(sweep.failures.values()),
        settings=yaml.safe_dump(sweep.space, default_flow_style=None, sort_keys=False, allow_unicode=True),
    )


def blocks(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """A table as titled parts, each narrow enough to print. The titles are the upper level of its columns."""
    titled = [("", table)]
    if table.columns.nlevels > 1:
        titled = [(title, table.xs(title, axis="columns", level=0)) for title in table.columns.unique(0)]
    parts = []
    for title, own in titled:
        width = math.ceil(len(own.columns) / math.ceil(len(own.columns) / _MOST_COLUMNS))
        parts += [(title, own.iloc[:, start : start + width]) for start in range(0, len(own.columns), width)]
    return [(title, part.dropna(how="all")) for title, part in parts if part.notna().any(axis=None)]


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evenvoice.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"printable": printable, "cell": _cell, "ends": ends, "explain": explain}
    environment.filters |= {
        "blocks": blocks,
        "with_interval": with_interval,
        "group_name": remarks.voice_name,
    }
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    return environment


def _cell(cell: object) -> str:
    if isinstance(cell, Estimate):
        return number(cell.value)
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return number(float(cell))
    return "" if pd.isna(cell) else printable(str(cell))
