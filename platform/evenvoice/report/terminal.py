"""A sweep's results as plain text. It ends with the answer, which is what stays on the screen."""

import textwrap

import pandas as pd

from evenvoice.audit.estimates import Estimate
from evenvoice.audit.wording import number, printable
from evenvoice.report import code_tables, remarks, tables
from evenvoice.report.answer import Answer, answers
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.contents import Report
from evenvoice.report.winners import winners
from evenvoice.results.folder import RunFolder, Sweep

_WIDTH = 100


def as_text(table: pd.DataFrame, index: bool = True) -> str:
    values = table.map(lambda cell: cell.value if isinstance(cell, Estimate) else cell)
    return values.to_string(float_format="{:.3f}".format, na_rep="", index=index)


def summary(folder: RunFolder) -> str:
    report = Report.of(folder)
    sweep, results = report.sweep, report.results
    notes = [*folder.attempt_notes(), *remarks.sweep_notes(report), *remarks.grid_edges(results)]
    parts = ["\n".join(map(printable, notes))]
    if sweep.clusters:
        parts.append(_clusters(sweep))
    if results:
        parts += _emotion(report, results)
    elif not (validation := tables.validation_table(report.trials)).empty:
        parts.append(f"Emotion on the validation split. {remarks.VALIDATION_ONLY}\n{as_text(validation)}")
    if not (metrics := tables.metrics_table(report.trials, split := "test" if results else "valid")).empty:
        parts.append(f"The metrics in emotion.metrics, on the {split} split\n{as_text(metrics)}")
    if report.codes:
        parts.append(_search(report))
    if won := winners(folder, sweep):
        lines = (printable(f"  {name}: {settings}") for name, settings in won.items())
        parts.append("\n".join(["The settings that won on the validation split", *lines]))
    if found := answers(report, folder.path):
        parts += [*map(_answer, found.values()), remarks.SYNTHETIC * sweep.synthetic]
    return "\n\n".join(filter(None, parts))


def _clusters(sweep: Sweep) -> str:
    table = pd.DataFrame(sweep.clusters)
    method = sweep.space["clustering"]["method"]
    heading = f"Pseudo-speakers ({method}) are clusters of clips that sound alike."
    if "ari" in table:
        heading += "\nPurity and ari, the adjusted Rand index, are 1 if they match the true speakers."
    return f"{heading}\n{as_text(table, index=False)}"


def _emotion(report: Report, results: EmotionResults) -> list[str]:
    parts = []
    if results.test_sets:
        parts.append(f"Emotion on each test set\n{_paper_table(tables.by_test_set(results))}")
    for name, table in tables.confusion_tables(results).items():
        shares = as_text(table.rename(index=printable, columns=printable))
        parts.append(f"What {results.reference.name} takes each class of {printable(name)} for\n{shares}")
    heading = f"Emotion on the {remarks.basis(report.sweep)}: {len(results.clips.labels):,} clips."
    heading += " CCC is 1 for perfect agreement with the labels."
    if results.reference.scores.discrimination:
        heading += "\nD is discrimination: how far apart the groups' mean predictions are."
    table2 = _paper_table(tables.emotion_table(results).rename(index=tables.with_settings(results)))
    return [*parts, f"{heading}\n{table2}", f"{_honest(results)}\n{remarks.footnote(results)}".strip()]


def _paper_table(table: pd.DataFrame) -> str:
    """Without residual D and with short titles, to fit a terminal."""
    table = tables.abbreviated(table.drop(columns=tables.RESIDUAL, level=0, errors="ignore"))
    titles = {title: title.replace("by pseudo-speaker", "cluster") for title in table.columns.unique(0)}
    return as_text(table.rename(columns=lambda title: titles[title].replace("D by ", "D "), level=0))


def _honest(results: EmotionResults) -> str:
    if not results.voice:
        return ""
    table = tables.honest_table(results)
    if has_verdicts := any(own.comparison for own in results.variants.values()):
        table["at equal CCC"] = pd.Series({own.label: _verdict(own) for own in results.variants.values()})
    caveats = "".join(f"\n{printable(line)}" for line in remarks.caveat_lines(results))
    return (
        f"Test means over the targets, with D by {remarks.voice_name(results.voice)}. "
        "Residual D is the D of the errors.\n"
        "Each floor is what chance alone gives. Spread is the predictions' deviation over the labels'.\n"
        + "Shrinking pulls all predictions towards their mean, which lowers the D of any model.\n"
        * has_verdicts
        + as_text(table)
        + caveats
    )


def _verdict(chosen: Chosen) -> str:
    return chosen.comparison.verdict.value if chosen.comparison else ""


def _search(report: Report) -> str:
    def marked(cell: object) -> str:
        if not isinstance(cell, Estimate):
            return ""
        return number(cell.value) + (" <" if isinstance(cell, code_tables.Best) else "  ")

    lines = [
        f"Speaker search on the {remarks.basis(report.sweep)}.",
        "The share of queries that rank the right speaker first, by bytes stored. < marks the best.",
        *(as_text(table.map(marked)) for table in code_tables.top1_tables(report.codes).values()),
    ]
    if whole := code_tables.whole_embedding(report.codes):
        top1 = number(whole.figures["test/top1"])
        lines.append(f"dense, the whole embedding in {whole.stored_bytes:,} bytes: {top1}")
    return "\n".join(lines)


def _answer(answer: Answer) -> str:
    points = (
        textwrap.fill(
            printable(said),
            _WIDTH,
            initial_indent=f"  {question + ':':<12}",
            subsequent_indent=" " * 14,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for question, said in answer.points.items()
    )
    return "\n".join([printable(answer.headline), *points])
