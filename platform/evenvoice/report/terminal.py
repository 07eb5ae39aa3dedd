"""A sweep's results as plain text."""

import pandas as pd

from evenvoice.audit.estimates import Estimate
from evenvoice.audit.wording import printable
from evenvoice.report.chosen import Chosen, EmotionResults, emotion_results
from evenvoice.report.remarks import FLOATS, VALIDATION_ONLY, basis, caveat_lines, footnote, sweep_notes
from evenvoice.report.tables import (
    bits_table,
    by_test_set,
    confusion_tables,
    emotion_table,
    honest_table,
    validation_table,
)
from evenvoice.report.winners import winners
from evenvoice.results.folder import RunFolder
from evenvoice.results.publishing import trials_table


def as_text(table: pd.DataFrame, index: bool = True) -> str:
    values = table.map(lambda cell: cell.value if isinstance(cell, Estimate) else cell)
    return values.to_string(float_format="{:.3f}".format, na_rep="", index=index)


def summary(folder: RunFolder) -> str:
    sweep = folder.read_sweep()
    trials, results = trials_table(folder, sweep), emotion_results(folder, sweep)
    parts = ["\n".join(map(printable, sweep_notes(folder, sweep, trials, results)))]
    if sweep.clusters:
        method = sweep.space["clustering"]["method"]
        parts.append(f"Pseudo-speakers ({method})\n{as_text(pd.DataFrame(sweep.clusters), index=False)}")
    if results:
        heading = f"Emotion on the {basis(sweep)}: {len(results.clips.labels):,} clips."
        heading += " D is discrimination: lower is fairer." * bool(results.reference.scores.discrimination)
        if results.test_sets:
            parts.append(f"Emotion on each test set\n{as_text(by_test_set(results))}")
        for name, table in confusion_tables(results).items():
            shares = as_text(table.rename(index=printable, columns=printable))
            parts.append(f"What {results.reference.name} takes each class of {printable(name)} for\n{shares}")
        parts += [
            _honest(results),
            f"{heading}\n{as_text(emotion_table(results))}\n{footnote(results)}".strip(),
        ]
    elif not (validation := validation_table(trials)).empty:
        parts.append(f"Emotion on the validation split. {VALIDATION_ONLY}\n{as_text(validation)}")
    if not (codes := bits_table(trials)).empty:
        parts.append(f"Speaker search on the {basis(sweep)}. {FLOATS}\n{as_text(codes)}")
    if won := winners(folder, sweep):
        lines = (printable(f"  {name}: {settings}") for name, settings in won.items())
        parts.append("\n".join(["The settings that won on the validation split", *lines]))
    return "\n\n".join(filter(None, parts))


def _honest(results: EmotionResults) -> str:
    if not results.voice:
        return ""
    table = honest_table(results)
    if results.shrinking:
        table["at equal CCC"] = pd.Series({own.label: _verdict(own) for own in results.variants.values()})
    caveats = "".join(f"\n{printable(line)}" for line in caveat_lines(results))
    return (
        f"Test means over the targets, with D by {results.voice}. The floor is D for random groups.\n"
        "Residual D is the D of the errors. A model without any bias would score the residual floor.\n"
        "Spread is the predictions' sd over the labels'. Shrinking lowers D without making a model fairer.\n"
        + as_text(table)
        + caveats
    )


def _verdict(chosen: Chosen) -> str:
    if not chosen.comparison:
        return ""
    return chosen.comparison.verdict.value
