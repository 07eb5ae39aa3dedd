"""Table 2 for spreadsheets and for LaTeX."""

from dataclasses import asdict

import pandas as pd

from evenvoice.audit.estimates import MEAN, ByTarget, Estimate
from evenvoice.audit.wording import ends, number, printable
from evenvoice.emotion.data import TEST_SET
from evenvoice.report.chosen import EmotionResults
from evenvoice.report.remarks import basis, footnote
from evenvoice.report.tables import LABELS, emotion_table
from evenvoice.results.folder import Sweep

_LATEX = {letter: "\\" + letter for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "λ": r"$\lambda$",
}


def flat_table(results: EmotionResults, sweep: Sweep) -> pd.DataFrame:
    """A row a variant, with figures named as in trials.csv, and the ends of each interval beside it.

    The rows of each named test set follow those of all test clips.
    """
    apart = [flat_table(own, sweep).assign(**{TEST_SET: name}) for name, own in results.test_sets.items()]
    by_column = results.reference.scores.discrimination
    labels = {"variant": LABELS} | _flat(
        {f"discrimination_{name}": own.labels for name, own in by_column.items()}
    )
    rows = []
    for chosen in results.variants.values():
        scores, comparison = chosen.scores, chosen.comparison
        figures = {"ccc": scores.ccc, "spread": scores.spread}
        if scores.uar:
            classes = {name: one for name, one in scores.uar.items() if name not in (MEAN, *sweep.targets)}
            figures["uar"] = {name: one for name, one in scores.uar.items() if name not in classes}
            figures["recall"] = classes
        figures |= {f"discrimination_{name}": own.predictions for name, own in scores.discrimination.items()}
        if results.voice:
            own = scores.discrimination[results.voice]
            figures |= {
                "discrimination_residual": own.residuals,
                "discrimination_residual_floor": own.residual_floor,
                "discrimination_floor": own.floor,
            }
        if comparison:
            figures["against_shrinking"] = {MEAN: comparison.against_shrinking}
        row = {
            "variant": chosen.name,
            "parameter": chosen.parameter,
            "setting": chosen.strength,
            "needs_several_clips": chosen.variant.needs_several_clips,
            "verdict": comparison.verdict.value if comparison else None,
        }
        rows.append(row | _flat(figures))
    table = pd.DataFrame([*rows, labels]).iloc[[-1, *range(len(rows))]].dropna(axis="columns", how="all")
    return pd.concat([table.assign(seeds=len(sweep.space["seeds"]), synthetic=sweep.synthetic), *apart])


def latex_table(results: EmotionResults, sweep: Sweep) -> str:
    table = emotion_table(results)
    spans = table.columns.get_level_values(0).value_counts(sort=False)
    titles = [rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(title)}}}" for title, span in spans.items()]
    header = [["", *titles], ["", *map(escape_latex, table.columns.get_level_values(1))]]
    body = []
    for name, *cells in table.itertuples():
        body.append([escape_latex(name), *map(_value, cells)])
        body.append(
            ["", *(rf"{{\tiny {ends(cell)}}}" if isinstance(cell, Estimate) else "" for cell in cells)]
        )
    caption = (
        f"{'UAR, ' * bool(sweep.classes)}CCC and discrimination (D) on the {basis(sweep)}, "
        f"for {', '.join(sweep.targets)}, with 95% "
        f"bootstrap intervals over {results.clips.resampled or 'clip'}s. {footnote(results)}"
    )
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            rf"\caption{{{escape_latex(caption.strip())}}}",
            r"\resizebox{\textwidth}{!}{%",
            rf"\begin{{tabular}}{{ll{'c' * (len(table.columns) - 1)}}}",
            r"\toprule",
            *(" & ".join(row) + r" \\" for row in header),
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in body),
            r"\bottomrule",
            r"\end{tabular}}",
            "\\end{table*}\n",
        ]
    )


def escape_latex(text: str) -> str:
    r"""Text that LaTeX prints as it stands.

    >>> print(escape_latex(r"\input{a_b} 5%"))
    \textbackslash{}input\{a\_b\} 5\%
    """
    return printable(text).translate(str.maketrans(_LATEX))


def _value(cell: object) -> str:
    if isinstance(cell, Estimate):
        return number(cell.value)
    return escape_latex(cell) if isinstance(cell, str) else ""


def _flat(figures: dict[str, ByTarget]) -> dict[str, float]:
    return {
        name + f"/{target}" * (target != MEAN) + f"/{end}" * (end != "value"): value
        for name, figure in figures.items()
        for target, estimate in figure.items()
        for end, value in asdict(estimate).items()
    }
