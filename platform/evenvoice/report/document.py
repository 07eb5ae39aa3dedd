"""The report's sections, gathered and rendered."""

from collections import Counter, defaultdict
from numbers import Integral, Real
from typing import Any

import jinja2
import pandas as pd
import yaml

from evenvoice.audit.estimates import Estimate
from evenvoice.audit.groups import Service, recall_table, service
from evenvoice.audit.shrinking import Verdict
from evenvoice.audit.wording import ends, explain, number, printable
from evenvoice.report import calibration, remarks, representation, speakers, tables, tradeoff
from evenvoice.report.chosen import EmotionResults
from evenvoice.report.speaker_search import search_section
from evenvoice.report.tuning import tuning_section
from evenvoice.results.folder import RunFolder, Sweep
from evenvoice.results.publishing import trials_table

_WORST_SHOWN, _RECALLS_SHOWN = 10, 100


def render(folder: RunFolder, sweep: Sweep, results: EmotionResults | None, stamp: str) -> str:
    trials = trials_table(folder, sweep)
    return (
        _templates()
        .get_template("page.html")
        .render(
            stamp=stamp,
            name=folder.path.resolve().name,
            sweep=sweep,
            basis=remarks.basis(sweep),
            notes=remarks.sweep_notes(folder, sweep, trials, results),
            failures=Counter(sweep.failures.values()),
            settings=yaml.safe_dump(
                sweep.space, default_flow_style=None, sort_keys=False, allow_unicode=True
            ),
            emotion=_emotion(results, trials) if results else None,
            validation=tables.validation_table(trials),
            validation_only=remarks.VALIDATION_ONLY,
            clusters=_clusters(sweep, results) if sweep.clusters else None,
            bits=tables.bits_table(trials),
            floats=remarks.FLOATS,
            tuning=tuning_section(folder, sweep, trials),
            search=search_section(folder, sweep, trials),
        )
    )


def _emotion(results: EmotionResults, trials: pd.DataFrame) -> dict[str, Any]:
    voice, variants = results.voice, results.variants
    services = {
        column: {name: service(results.clips, own.predictions, column) for name, own in variants.items()}
        for column in results.clips.compared
    }
    verdicts = defaultdict(list)
    for own in variants.values():
        if own.comparison:
            verdicts[own.comparison.verdict].append(own.label)
    section = {
        "results": results,
        "footnote": remarks.footnote(results),
        "verdicts": {verdict: verdicts[verdict] for verdict in Verdict if verdict in verdicts},
        "caveats": remarks.caveat_lines(results),
        "table2": tables.emotion_table(results).drop(columns="", level=0),
        "test_sets": tables.by_test_set(results),
        "honest": tables.honest_table(results),
        "groups": {column: tables.group_table(results, column, own) for column, own in services.items()},
        "worst": {column: tables.worst_table(results, own, _WORST_SHOWN) for column, own in services.items()},
        "titles": tables.column_titles(results),
        "classes": _classes(results, services),
        "lambdas": tradeoff.lambda_curves(results, trials) if tradeoff.over_lambda(results) else None,
    }
    if not voice:
        return section
    if calibration.CALIBRATED in variants and len(variants[calibration.CALIBRATED].grid) > 1:
        section["residual_curves"] = curves = calibration.residual_curves(results, voice)
        section["calibration"] = calibration.calibration_figure(results, trials, voice, curves)
    return section | {
        "tradeoff": tradeoff.against_shrinking(results, trials, voice),
        "two_speakers": representation.two_speakers(results, voice),
        "probe": representation.probe_table(results, voice),
        "probed_seeds": min(representation.PROBED_SEEDS, len(results.reference.trials)),
        "speaker_means": speakers.speaker_means(results, services[voice]),
    }


def _classes(results: EmotionResults, services: dict[str, dict[str, Service]]) -> dict[str, dict[str, Any]]:
    confusion, reference = tables.confusion_tables(results), results.reference.name
    return {
        target.name: {
            "figures": tables.class_table(results, target),
            "confusion": confusion[target.name],
            "recalls": {
                column: recall_table(own[reference], target).head(_RECALLS_SHOWN)
                for column, own in services.items()
            },
        }
        for target in results.clips.targets.categories
    }


def _clusters(sweep: Sweep, results: EmotionResults | None) -> dict[str, Any]:
    shares = speakers.majority_shares(results.manifest) if results else {}
    return {
        "table": pd.DataFrame(sweep.clusters).set_index("split"),
        "figure": speakers.majority_figure(shares) if shares else None,
    }


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evenvoice.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"printable": printable, "cell": _cell, "ends": ends, "explain": explain}
    environment.tests["estimate"] = lambda cell: isinstance(cell, Estimate)
    return environment


def _cell(cell: object) -> str:
    if isinstance(cell, Estimate):
        return number(cell.value)
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return number(float(cell))
    return "" if pd.isna(cell) else printable(str(cell))
