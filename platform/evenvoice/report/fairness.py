"""The page's sections on accuracy and fairness, and on the classes of categories."""

from typing import Any

import pandas as pd

from evenvoice.audit.groups import recall_table
from evenvoice.report import calibration, remarks, tables, tradeoff
from evenvoice.report.contents import Report
from evenvoice.results.choice import ROBUST_SHARE

_RECALLS_SHOWN = 100
_PARTS = dict.fromkeys(["D", "floor"], "Predictions") | dict.fromkeys(
    [tables.RESIDUAL, "residual floor"], "Errors"
)


def section(report: Report) -> dict[str, Any] | None:
    if not (results := report.results):
        return None
    trials, voice = report.trials, results.voice
    is_judged = bool(tradeoff.judged(results))
    calibrated = results.variants.get(calibration.CALIBRATED)
    curves = None
    if voice and calibrated and len(calibrated.grid) > 1:
        curves = calibration.residual_curves(results, voice)
    return {
        "means": _in_parts(tables.honest_table(results)),
        "metrics": tables.metrics_table(report.trials, "test"),
        "changes": tradeoff.against_baseline(results) if is_judged else None,
        "judged": tradeoff.judged(results),
        "caveats": remarks.caveat_lines(results),
        "shrinking": tradeoff.against_shrinking(results, trials, voice) if voice and is_judged else None,
        "table2": tables.emotion_table(results),
        "test_sets": tables.by_test_set(results),
        "edges": remarks.grid_edges(results),
        "robust_share": ROBUST_SHARE,
        "lambdas": tradeoff.lambda_curves(results, trials) if tradeoff.over_lambda(results) else None,
        "residual_curves": curves,
        "calibration": voice and curves and calibration.calibration_figure(results, trials, voice, curves),
    }


def _in_parts(means: pd.DataFrame) -> pd.DataFrame:
    """On a phone, one wide table would hide residual D, which matters most."""
    return means.set_axis(
        pd.MultiIndex.from_tuples((_PARTS.get(name, "Accuracy"), name) for name in means), axis=1
    )


def validation_section(report: Report) -> dict[str, Any] | None:
    """For a sweep that has no test figures."""
    if report.results or (figures := tables.validation_table(report.trials)).empty:
        return None
    metrics = tables.metrics_table(report.trials, "valid")
    return {"figures": figures, "metrics": metrics, "warning": remarks.VALIDATION_ONLY}


def classes_section(report: Report) -> dict[str, Any] | None:
    if not ((results := report.results) and results.clips.targets.categories):
        return None
    confusion, reference = tables.confusion_tables(results), results.reference.name
    return {
        "targets": {
            target.name: {
                "figures": tables.class_table(results, target),
                "confusion": confusion[target.name],
                "recalls": {
                    column: recall_table(own[reference], target).head(_RECALLS_SHOWN)
                    for column, own in results.services.items()
                },
            }
            for target in results.clips.targets.categories
        }
    }
