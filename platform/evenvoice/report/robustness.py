"""Robustness as text for the terminal, and as a section of the report."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import pandas as pd

from evenvoice.audit.wording import printable
from evenvoice.report.contents import Report
from evenvoice.results.robustness import Robustness, stored_robustness

_SPEAKERS_SHOWN = 10


def robustness_text(found: Robustness) -> str:
    lines = [
        f"How far the ratings of {found.clips} clip{'s' * (found.clips > 1)} move, in {found.unit}.",
        "The size is the mean absolute move of a clip. A shift is the mean move, with its sign.",
        "",
        _as_text(found.summary()),
    ]
    if not (speakers := found.by_speaker).empty:
        shown = speakers.head(_SPEAKERS_SHOWN)
        lines += [
            "",
            f"The size of each speaker's shift, for the {len(shown)} most moved of {len(speakers)} speakers:",
            "",
            _as_text(shown.T),
        ]
    return "\n".join(lines)


def _as_text(table: pd.DataFrame) -> str:
    named = table.rename(columns=printable).rename_axis(index=None, columns=None)
    return named.to_string(float_format="{:z.2f}".format, na_rep="–")


def section(report: Report) -> dict[str, Any] | None:
    """Each variant's sizes, and the details of the first. The seeds' moves count as further clips."""
    stored, seeds = stored_robustness(report.folder, report.sweep), defaultdict(list)
    for trial in report.sweep.chosen("emotion"):
        if trial.key in stored:
            seeds[trial.name].append(stored[trial.key])
    if not seeds:
        return None
    variants = {
        name: replace(own[0], moves=pd.concat([one.moves for one in own])) for name, own in seeds.items()
    }
    name = "baseline" if "baseline" in variants else next(iter(variants))
    return {
        "clips": variants[name].clips,
        "sizes": pd.DataFrame({variant: own.sizes for variant, own in variants.items()}).T,
        "reference": name,
        "summary": variants[name].summary(),
        "speakers": variants[name].by_speaker.head(_SPEAKERS_SHOWN),
    }
