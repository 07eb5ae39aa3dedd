"""Rated turns at a glance: a summary of each speaker, and a picture of who spoke when, and how."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from evenvoice.corpora.targets import PREDICTED, Targets
from evenvoice.errors import UserError
from evenvoice.store.atomic import replacing
from evenvoice.store.outputs import Layout

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

MOST_RECORDINGS = 8
_MARK, _NOBODY = "evenvoice timeline", "speech"
_MARK_KEYS = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#332288", "#999933", "#667085"
_MINUTES_FROM_SECONDS = 600


def speaker_summary(turns: pd.DataFrame) -> pd.DataFrame:
    """A row a speaker: the count of rated `turns`, their `seconds`, their `share` of all, and the ratings.

    A rating is the mean over the speaker's time. For categories, it is the class that takes the most time.
    """
    predicted = [name for name in turns if name.endswith(PREDICTED)]
    turns = turns.dropna(subset=predicted[-1:]).reset_index(drop=True)
    seconds, speakers = turns["end"] - turns["start"], _speakers(turns)
    total = seconds.groupby(speakers, sort=False).sum()
    summary = pd.DataFrame({"turns": speakers.value_counts(), "seconds": total, "share": total / total.sum()})
    for name in predicted:
        if turns[name].dtype.kind == "f":
            summary[name] = (turns[name] * seconds).groupby(speakers).sum() / total
        else:
            summary[name] = seconds.groupby([speakers, turns[name]]).sum().unstack().idxmax(axis=1)
    return summary.loc[total.index].rename_axis("speaker").reset_index()


def plot_outputs(out: Path | None, clips: pd.DataFrame) -> dict[Path, Layout]:
    if not out:
        return {}
    if out.suffix.lower() not in _MARK_KEYS:
        raise UserError(f"A timeline cannot be drawn as {out.name}. Give --plot a .png, .svg or .pdf file.")
    if (count := clips["path"].nunique()) > MOST_RECORDINGS:
        raise UserError(
            f"--plot draws up to {MOST_RECORDINGS} recordings, and {count} are given. Give fewer."
        )
    return {out: Layout("timeline", lambda path: _MARK.encode() in path.read_bytes())}


def draw_timeline(turns: pd.DataFrame, out: Path, targets: Targets) -> None:
    """For each recording: a lane a speaker, and below those a panel for each target."""
    from matplotlib import style
    from matplotlib.figure import Figure

    recordings, suffix = turns.groupby("path", sort=False), out.suffix.lower()
    heights = [0.9 + 0.3 * _speakers(own).nunique() + 1.3 * len(targets.names) for _, own in recordings]
    with style.context(["default", {"text.parse_math": False}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(12, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for part, (path, own) in zip(parts, recordings, strict=True):
            _draw_recording(part, Path(str(path)).name, own, targets)
        with replacing(out) as draft:
            figure.savefig(draft, format=suffix[1:], dpi=130, metadata={_MARK_KEYS[suffix]: _MARK})


def _draw_recording(figure: "SubFigure", title: str, turns: pd.DataFrame, targets: Targets) -> None:
    unit, per = ("minutes", 60) if turns["end"].max() > _MINUTES_FROM_SECONDS else ("seconds", 1)
    speakers = dict(list(turns.groupby(_speakers(turns), sort=False)))
    heights = [0.3 * len(speakers) + 0.1, *[1.3] * len(targets.names)]
    lanes, *panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for lane, own in enumerate(speakers.values()):
        start, end, colour = own["start"] / per, own["end"] / per, _COLOURS[lane % len(_COLOURS)]
        lanes.broken_barh(
            list(zip(start, end - start, strict=True)), (lane - 0.35, 0.7), color=colour, lw=0.3
        )
        for panel, target in zip(panels, targets, strict=True):
            values = own[target.name + PREDICTED]
            if target.classes:
                values = values.map(target.classes.index)
            panel.hlines(values, start, end, colour, lw=2.5, capstyle="projecting")
    lanes.set_yticks(range(len(speakers)), list(speakers))
    lanes.set(title=title, ylim=(len(speakers) - 0.5, -0.5))
    for panel, target in zip(panels, targets, strict=True):
        if target.classes:
            panel.set_yticks(range(len(target.classes)), target.classes)
        panel.set_ylabel(target.name)
        panel.grid(axis="y", alpha=0.3)
    panels[-1].set_xlabel(f"Time in {unit}")
    for panel in lanes, *panels:
        panel.spines[["top", "right"]].set_visible(False)


def _speakers(turns: pd.DataFrame) -> pd.Series:
    return turns.reindex(columns=["speaker"])["speaker"].astype("str").fillna(_NOBODY)
