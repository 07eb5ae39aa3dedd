"""An audit as plain text."""

import math
from collections.abc import Iterable, Iterator

import pandas as pd

from evenvoice.audit.estimates import MEAN, ByTarget
from evenvoice.audit.findings import Audit
from evenvoice.audit.groups import recall_table
from evenvoice.audit.wording import explain, number, printable, with_interval
from evenvoice.corpora.targets import Target

_WORST_SHOWN = 5
_LONGEST_NAME = 40


def audit_text(audit: Audit) -> str:
    heading = (
        f"{audit.clips:,} {'synthetic ' * audit.synthetic}clips"
        + f", mean of {audit.seeds} seeds" * (audit.seeds > 1)
        + ". Brackets hold 95% intervals. D is discrimination, in the labels' units: lower is fairer."
    )
    parts = [
        "\n".join([heading, *map(printable, audit.notes)]),
        _figures(audit, {"CCC": audit.ccc, "spread (sd over the labels')": audit.spread}, {}),
        *(_classes(audit, name, counts) for name, counts in audit.confusion.items()),
    ]
    for column in audit.groups:
        parts += _column(audit, column)
    return "\n\n".join([*parts, *_controls(audit)])


def _decimals(audit: Audit) -> int:
    """Enough for two digits of the smallest D, whatever the labels' scale."""
    figures = [own.predictions[MEAN].value for own in audit.discrimination.values()]
    largest = max((figure for figure in figures if figure > 0), default=1)
    return min(max(3, 1 - math.floor(math.log10(largest))), 9)


def _figures(audit: Audit, unitless: dict[str, ByTarget], in_units: dict[str, ByTarget]) -> str:
    shown = [MEAN, *audit.targets] if len(audit.targets) > 1 else audit.targets
    rows = {
        title: [with_interval(figure[target], decimals=decimals) or "undefined" for target in shown]
        for figures, decimals in ((in_units, _decimals(audit)), (unitless, 3))
        for title, figure in figures.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=[printable(target) for target in shown])
    return table.to_string()


def _column(audit: Audit, column: str) -> list[str]:
    own, service = audit.discrimination[column], audit.groups[column]
    left_out = f", without {own.left_out:,} that have under {audit.min_clips} clips" * (own.left_out > 0)
    in_units = {
        "D": own.predictions,
        "D of the labels": own.labels,
        "D of random groups (floor)": own.floor,
        "D of the residuals": own.residuals,
        "D of unbiased residuals (floor)": own.residual_floor,
        "Wasserstein gap": service.wasserstein,
        "Wasserstein gap of the labels": service.labels_wasserstein,
        "|bias| of the worst decile": service.worst_decile_bias,
    }
    unitless = {
        "CCC of the worst decile": service.worst_decile_ccc,
        "CCC gap, best to worst": service.ccc_gap,
    }
    if own.groups > 2:
        unitless["rank correlation of the means"] = service.rank_correlation
    worst = service.members.query("scored").head(_WORST_SHOWN)
    table = pd.DataFrame(
        dict(worst.filter(["clips", "speakers"]).items())
        | {"CCC": worst["ccc"].map(number)}
        | {
            printable(f"bias {target}"): [
                number(bias, "+", _decimals(audit)) for bias in worst[f"bias/{target}"]
            ]
            for target in audit.targets
            if target not in audit.confusion
        }
    ).set_axis(_short(worst["name"]))
    recalls = []
    for name, counts in audit.confusion.items():
        lowest = recall_table(service, Target(name, classes=tuple(counts))).head(_WORST_SHOWN)
        recalls.append(_shares(lowest, f"lowest recall of {printable(name)}"))
    return [
        f"By {printable(column)}: {own.groups:,} groups{left_out}\n{_figures(audit, unitless, in_units)}",
        table.rename_axis(columns="served worst").to_string(),
        *recalls,
    ]


def _classes(audit: Audit, name: str, counts: pd.DataFrame) -> str:
    outputs = Target(name, classes=tuple(counts)).outputs
    table = counts.div(counts.sum(axis=1), axis=0)
    figures = {"clips": counts.sum(axis=1).round().astype(int)}
    columns = {"recall": audit.uar}
    if audit.voice:
        own = audit.discrimination[audit.voice]
        columns |= {
            f"D by {audit.voice}": own.predictions,
            "of the labels": own.labels,
            "residual": own.residuals,
        }
    figures |= {
        title: pd.Series([with_interval(figure[output]) for output in outputs], counts.index)
        for title, figure in columns.items()
    }
    return (
        f"{printable(name)}: UAR {with_interval(audit.uar[name])}. "
        "Its CCC, spread and D are means over the classes' probabilities.\n"
        f"{_shares(pd.DataFrame(figures), '')}\n\n{_shares(table, 'taken for')}"
    )


def _shares(table: pd.DataFrame, title: str) -> str:
    named = table.set_axis(_short(table.index)).set_axis(_short(table.columns), axis="columns")
    return named.rename_axis(columns=title).to_string(float_format=number, na_rep="")


def _short(names: Iterable[str]) -> list[str]:
    return [printable(name)[:_LONGEST_NAME] for name in names]


def _controls(audit: Audit) -> Iterator[str]:
    decimals = _decimals(audit)
    if cuts := [
        f"  by {1 - shrunk.scale:.0%}, to {number(shrunk.discrimination, decimals=decimals)}, "
        f"keeping {shrunk.ccc_share:.0%} of the CCC"
        for shrunk in audit.shrinking
        if not math.isnan(shrunk.discrimination)
    ]:
        yield "\n".join([f"Merely shrinking these predictions would cut D by {audit.voice}", *cuts])
    if comparison := audit.comparison:
        yield (
            f"Against the baseline: CCC {with_interval(comparison.ccc_change, '+', 4)}, "
            f"D {with_interval(comparison.discrimination_change, '+', decimals + 1)}.\n"
            f"Verdict: {comparison.verdict}. {explain(comparison, decimals + 1)}"
        )
