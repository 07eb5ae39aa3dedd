"""Table 2 for spreadsheets and for LaTeX."""

from dataclasses import asdict

import pandas as pd

from evenvoice.audit.estimates import MEAN, ByTarget, Estimate
from evenvoice.audit.wording import number, printable, with_interval
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.scales import Scale
from evenvoice.emotion.data import TEST_SET
from evenvoice.report.chosen import EmotionResults
from evenvoice.report.remarks import footnote, tested_clips, voice_name
from evenvoice.report.tables import LABELS, abbreviated, emotion_table, honest_table, with_settings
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
    "−": "$-$",
}
_DEFINITION_OF_D = (
    "D is twice the mean distance of the groups' mean predictions from the overall mean, and the labels' row "
    "gives the D of a perfect model."
)
_SETTINGS = {
    "λ": "λ is the weight of a method's penalty.",
    "scale": "Scale is the factor by which predictions are pulled towards their mean.",
    "share": "Share is the part of each voice's offset that is removed.",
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
    """Above, each target's figures as in the fairness paper. Below, their means with intervals."""
    by_target, means = abbreviated(emotion_table(results)), honest_table(results)
    spans = by_target.columns.get_level_values(0).value_counts(sort=False)
    titles = [rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(title)}}}" for title, span in spans.items()]
    rules = "".join(
        rf"\cmidrule(lr){{{end - span + 2}-{end + 1}}}"
        for span, end in zip(spans, spans.cumsum(), strict=True)
    )
    means = means.drop(columns=["spread", "floor"], errors="ignore")
    means = means.rename(columns={"D": f"D by {voice_name(results.voice or '')}"})
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3.5pt}",
            rf"\caption{{{escape_latex(_caption(results, sweep))}}}",
            r"\label{tab:evenvoice}\smallskip",
            *_tabular(
                by_target.rename(index=with_settings(results)).map(_value), [_row(["", *titles]), rules]
            ),
            r"\par\medskip",
            *_tabular(means.map(_with_interval), []),
            "\\end{table*}\n",
        ]
    )


def _tabular(table: pd.DataFrame, above: list[str]) -> list[str]:
    return [
        # Only a table that is too wide for the page is scaled.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}",
        r"\toprule",
        *above,
        _row(["", *map(escape_latex, table.columns.get_level_values(-1))]),
        r"\midrule",
        *(_row([escape_latex(name), *cells]) for name, *cells in table.itertuples()),
        r"\bottomrule",
        r"\end{tabular}}",
    ]


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _caption(results: EmotionResults, sweep: Sweep) -> str:
    clips, by_column = results.clips, results.reference.scores.discrimination
    folds = max(int(trial.params.get("folds", 0)) for trial in sweep.chosen())
    seeds, settings = len(sweep.space["seeds"]), " ".join(one.setting for one in results.variants.values())
    figures = ["unweighted average recall (UAR)"] * bool(sweep.classes)
    figures += ["concordance correlation coefficient (CCC)"] + ["discrimination (D)"] * bool(by_column)
    listed = " and ".join(filter(None, [", ".join(figures[:-1]), figures[-1]]))
    sentences = [
        f"{listed[0].upper()}{listed[1:]} on {tested_clips(results)}, "
        + (f"pooled over the {folds} folds of a cross-validation." if folds else "from one fixed split."),
        f"Figures are means over {seeds} seeds." if seeds > 1 else "Figures are from one seed.",
        "The corpus is synthetic." * sweep.synthetic,
        "Validation data chose every setting.",
        *(f"{name[:3].title()}. is {name}." for name in clips.targets.names if name in DEFAULT_TARGETS),
        _scales(results),
        _DEFINITION_OF_D * bool(by_column),
        "A pseudo-speaker is a cluster of clips that sound alike." * ("cluster" in by_column),
        *(said for mark, said in _SETTINGS.items() if mark in settings),
    ]
    if results.voice:
        sentences.append(
            f"Residual D is the D of prediction minus label by {voice_name(results.voice)}, and its floor is "
            "what an unbiased model scores by chance."
        )
    for column, own in by_column.items():
        group, small = voice_name(column), f"fewer than {clips.min_clips} clips"
        if own.left_out:
            sentences.append(
                f"D leaves out {own.left_out} of the {own.groups + own.left_out} groups by {group}, "
                f"which have {small}."
            )
        elif column == results.voice:
            sentences.append(f"No {group} is left out of D for having {small}.")
    resampled = voice_name(clips.resampled or "clip")
    means = f"The lower part gives means over the targets, with 95% bootstrap intervals over {resampled}s."
    return " ".join(filter(None, [*sentences, means, *clips.notes(), footnote(results)]))


def _scales(results: EmotionResults) -> str:
    scales = results.clips.targets.scales
    mapped = dict.fromkeys(str(scale) for scale in scales.values() if scale != Scale())
    origin = f", mapped from {' and from '.join(mapped)}" * bool(mapped)
    ratings = f"Ratings are on a scale of −1 to 1{origin}. " * bool(scales)
    categories = "For categories, CCC and D are means over the classes' probabilities."
    return (ratings + categories * bool(results.clips.targets.categories)).strip()


def escape_latex(text: str) -> str:
    r"""Text that LaTeX prints as it stands.

    >>> print(escape_latex(r"\input{a_b} 5%"))
    \textbackslash{}input\{a\_b\} 5\%
    """
    return printable(text).translate(str.maketrans(_LATEX))


def _value(cell: object) -> str:
    return number(cell.value) if isinstance(cell, Estimate) else ""


def _with_interval(cell: object) -> str:
    return with_interval(cell) if isinstance(cell, Estimate) else ""


def _flat(figures: dict[str, ByTarget]) -> dict[str, float]:
    return {
        name + f"/{target}" * (target != MEAN) + f"/{end}" * (end != "value"): value
        for name, figure in figures.items()
        for target, estimate in figure.items()
        for end, value in asdict(estimate).items()
    }
