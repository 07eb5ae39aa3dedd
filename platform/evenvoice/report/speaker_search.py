"""The ordered-codes paper's four experiments, from a sweep's chosen codes."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from evenvoice.codes import orderliness
from evenvoice.codes.space import built_in_methods, family_of
from evenvoice.report import code_tables
from evenvoice.report.contents import Report
from evenvoice.report.figures import COLOURS, GREY, embedded, log_ticks, panel, ring, short
from evenvoice.results.code_choice import ChosenCode, recommended_code

_RANKS = {"valid/top1": "validation top-1"} | {f"test/top{k}": f"top-{k}" for k in (1, 3, 5)}
_DETECTION = {
    "test/eer": "EER",
    "test/min_dcf": "minDCF",
    "test/open_set_fa1": "open set, 1%",
    "test/open_set_fa0.1": "open set, 0.1%",
}
_SPEED = {
    "speed/loop_us": "loop µs",
    "speed/scan_us": "scan µs",
    "test/top1": "scan top-1",
    "speed/tree_us": "tree µs",
    "test/tree_answered": "tree answers",
    "test/tree_top1": "tree top-1",
}
_SPEED_METHODS = ("dense", "pca", "oae", "obae", "nested")
_SPEED_WIDTHS = (32, 40, 48)
_ORDERLINESS = {
    orderliness.VARIANCE: ("Share of the variance in each unit", 1),
    orderliness.TOP1_ALONE: (f"Top-1 of each {orderliness.SEGMENT} units alone", orderliness.SEGMENT),
    orderliness.TOP1_SO_FAR: ("Top-1 of all units so far", orderliness.SEGMENT),
}
_ABOUT = {
    "pca": "The first principal components, as floats.",
    "oae": "The ordered-codes paper's ordered autoencoder, as floats.",
    "lsh": "Locality-sensitive hashing: a bit for each random hyperplane.",
    "pca_lsh": "Random hyperplanes among the first principal components.",
    "obae": "The ordered-codes paper's ordered binary autoencoder.",
    "itq": "Iterative quantisation, from the library FAISS.",
    "rabitq": "RaBitQ, from the library FAISS.",
    "opq": "Optimised product quantisation, from the library FAISS.",
    "rq": "Residual quantisation, from the library FAISS.",
    "lsq": "Local search quantisation, from the library FAISS.",
    "nested": "evenvoice's own code. It is trained once, and can be cut to any size.",
}
_LINES = {"signs": "s:", "bytes": "o-", "floats": "^--", "anything": "D-."}


def section(report: Report) -> dict[str, Any] | None:
    if not (best := recommended_code(codes := report.codes)):
        return None
    whole, curves = code_tables.whole_embedding(codes), _orderliness_curves(report)
    drawn = [code for code in code_tables.by_size(codes) if code.method != code_tables.WHOLE]
    has_sizes = len({code.stored_bytes for code in drawn}) > 1
    forms = _stored_forms(drawn)
    return {
        "best": best,
        "task": code_tables.task(best),
        "top1": code_tables.top1_tables(codes),
        "whole": whole and {"bytes": whole.stored_bytes, "top1": code_tables.top1(whole)},
        "by_size": _size_figure(drawn, forms, whole, best) if has_sizes else None,
        "methods": {method: _ABOUT.get(method, "A code from a plug-in.") for method in forms},
        "decoded": [method for method, form in forms.items() if form == "bytes"],
        "ranks": code_tables.figures_table(codes, _RANKS),
        "detection": code_tables.figures_table(codes, _DETECTION) if "test/eer" in best.figures else None,
        "speed": code_tables.figures_table(_timed(codes), _SPEED)
        if "speed/scan_us" in best.figures
        else None,
        "orderliness": _orderliness_figure(curves) if curves else None,
    }


def _stored_forms(codes: list[ChosenCode]) -> dict[str, str]:
    """What each method stores. A report is written without the plug-ins, so theirs are not asked."""
    built_in = built_in_methods()
    return {
        code.method: family_of(code.method).stores if code.method in built_in else "anything"
        for code in codes
    }


def _orderliness_curves(report: Report) -> dict[str, dict[str, np.ndarray]]:
    """The widest PCA's and oAE's curves, as means over the seeds."""
    curves = {}
    for code in sorted(report.codes, key=lambda code: code.bits):
        results = [report.folder.result(trial) for trial in code.trials if code.method in ("pca", "oae")]
        if seeds := [own["curves"] for own in results if own and orderliness.VARIANCE in own["curves"]]:
            curves[code.method] = {name: np.mean([seed[name] for seed in seeds], 0) for name in _ORDERLINESS}
    return curves


@embedded
def _orderliness_figure(curves: dict[str, dict[str, np.ndarray]]) -> list[Axes]:
    panels = [panel(title, "unit") for title, _ in _ORDERLINESS.values()]
    for axes, (name, (_, step)) in zip(panels, _ORDERLINESS.items(), strict=True):
        for colour, (method, own) in zip(COLOURS[::2], curves.items(), strict=False):
            axes.plot(step * np.arange(1, len(own[name]) + 1), own[name], color=colour, label=method)
        axes.set_ylim(bottom=0)
    return panels


@embedded
def _size_figure(
    codes: list[ChosenCode], forms: dict[str, str], whole: ChosenCode | None, best: ChosenCode
) -> list[Axes]:
    axes = panel("Accuracy by size", "bytes stored for each speaker", "test top-1", height=3.6)
    # Backwards, so that `nested` gets the strongest colour.
    built_in = list(reversed(built_in_methods()))
    order = [*built_in, *(name for name in forms if name not in built_in)]
    colours = dict(zip(order, cycle(COLOURS[::-1])))
    for method, form in forms.items():
        line = sorted((one.stored_bytes, one.figures["test/top1"]) for one in codes if one.method == method)
        axes.plot(*np.transpose(line), _LINES[form], color=colours[method], ms=3.5, label=short(method))
    if whole:
        axes.axhline(whole.figures["test/top1"], color=GREY, lw=1, label="whole embedding")
    if best.method != code_tables.WHOLE:
        ring(axes, best.stored_bytes, best.figures["test/top1"], "recommended")
    log_ticks(axes, [code.stored_bytes for code in codes])
    return [axes]


def _timed(codes: list[ChosenCode]) -> list[ChosenCode]:
    """At the paper's widths where the sweep has them, and else at its narrowest."""
    widths = {code.bits for code in codes}
    timed = [code for code in codes if code.bits in (widths.intersection(_SPEED_WIDTHS) or {min(widths)})]
    if not any(code.method in _SPEED_METHODS[1:] for code in timed):
        return timed
    return [code for code in timed if code.method in _SPEED_METHODS or code.method not in built_in_methods()]
