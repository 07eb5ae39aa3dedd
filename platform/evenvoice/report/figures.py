"""What all figures share: one style, in which text stays text, and a way into the page.

A figure is a list of panels. Each is an image of its own, narrow enough for a phone, so the page can set
them side by side or one below the other without shrinking their text.
"""

import base64
import io
import textwrap
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evenvoice.audit.wording import printable
from evenvoice.emotion.variants import VARIANTS

GREY = "#667085"
COLOURS = (
    *("#111111", "#56b4e9", "#0072b2", "#009e73", "#667085", "#a6761d"),
    *("#999933", "#cc79a7", "#7b3294", "#e69f00", "#882255", "#66a61e", "#d62728"),
)
_PLUG_IN_COLOURS = ("#d55e00", "#332288", "#117733", "#ee3377", "#0099bb", "#aa4499", "#663333")
_WIDTH, _LETTER, _LINE = 3.65, 0.075, 0.2  # Inches.
_LONGEST_NAME, _LONGEST_LINE = 22, 38
_STYLE: dict[Any, Any] = {
    # An id such as $x$ is not mathematics, and the browser has fonts for scripts that matplotlib lacks.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "evenvoice",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}


def embedded[**P](draw: Callable[P, Sequence[Axes]]) -> Callable[P, list[str]]:
    """Make a function that draws panels return their SVG data addresses, and last that of their legend."""

    @wraps(draw)
    def addresses(*arguments: P.args, **keywords: P.kwargs) -> list[str]:
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            panels = draw(*arguments, **keywords)
            return [_address(figure) for figure in (*(axes.figure for axes in panels), *_legend(panels))]

    return addresses


def panel(title: str, x: str = "", y: str = "", height: float = 2.6, left: float = 0.8) -> Axes:
    """`x` and `y` name the axes. `height` and the `left` margin are in inches."""
    # Fixed margins take half the time of a computed layout.
    lines = textwrap.wrap(printable(title), _LONGEST_LINE, max_lines=2, placeholder="…")
    figure = Figure(figsize=(_WIDTH, height))
    figure.text(0.5, 1 - 0.08 / height, "\n".join(lines), ha="center", va="top", fontweight="bold")
    below, above = 0.5, 0.22 + 0.16 * len(lines)
    axes = figure.add_axes(
        (left / _WIDTH, below / height, 1 - (left + 0.25) / _WIDTH, 1 - (below + above) / height)
    )
    axes.set(xlabel=x, ylabel=y)
    axes.locator_params(nbins=5)
    return axes


def named_rows(title: str, x: str, names: Sequence[str]) -> Axes:
    """A panel with a row for each name, from the top. The first row is at y = 0."""
    names = [short(name) for name in names]
    axes = panel(title, x, height=1.1 + 0.24 * len(names), left=0.25 + _LETTER * max(map(len, names)))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.locator_params("x", nbins=2)
    return axes


def short(name: str) -> str:
    """A user's name for something, cut to fit a panel."""
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def log_ticks(axes: Axes, values: Iterable[float]) -> None:
    """A logarithmic x axis with plain numbers at `values`, less those that would collide."""
    ordered = sorted(set(values))
    ticks = ordered[:1]
    for value in ordered[1:]:
        if np.log(value / ticks[-1]) > np.log(ordered[-1] / ordered[0]) / 7:
            ticks.append(value)
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:.3g}" if tick < 100 else f"{tick:.0f}" for tick in ticks])
    axes.minorticks_off()


def share_limits(panels: list[Axes]) -> None:
    """Put the panels on one scale."""
    for axes in panels:
        axes.margins(0.08)
    across, up = [axes.get_xlim() for axes in panels], [axes.get_ylim() for axes in panels]
    for axes in panels:
        axes.set(xlim=(np.min(across), np.max(across)), ylim=(np.min(up), np.max(up)))


def colour(variant: str) -> str:
    if variant in VARIANTS:
        return COLOURS[list(VARIANTS).index(variant) % len(COLOURS)]
    return _PLUG_IN_COLOURS[zlib.crc32(variant.encode()) % len(_PLUG_IN_COLOURS)]


def ring(axes: Axes, x: float, y: float, label: str) -> None:
    """Single out a point without hiding it."""
    axes.plot(x, y, "o", ms=10, mfc="none", mec="black", mew=1.2, label=label, zorder=3)


def _legend(panels: Sequence[Axes]) -> list[Figure]:
    handles: dict[str, Artist] = {}
    for axes in panels:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles.setdefault(label, handle)
    if not handles:
        return []
    columns = 2 if max(map(len, handles)) <= 16 else 1
    figure = Figure(figsize=(_WIDTH, 0.2 + _LINE * -(-len(handles) // columns)))
    figure.legend(list(handles.values()), list(handles), loc="center left", ncols=columns)
    return [figure]


def _address(figure: Any) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
