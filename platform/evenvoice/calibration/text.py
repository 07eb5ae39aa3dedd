"""What a calibration did, as plain text."""

import math

import pandas as pd

from evenvoice.audit.estimates import MEAN, ByTarget
from evenvoice.audit.wording import number, printable, with_interval
from evenvoice.calibration.job import Calibrated
from evenvoice.calibration.validation import Gain


def calibration_text(result: Calibrated) -> str:
    shares = ", ".join(f"{printable(name)} {share:g}" for name, share in result.shares.items())
    parts = [
        "\n".join([*map(printable, result.notes), f"The share of each voice's offset removed: {shares}."])
    ]
    return "\n\n".join(parts + (_gain(result.gain) if result.gain else []))


def _gain(gain: Gain) -> list[str]:
    before, after = (scores.discrimination[gain.voice] for scores in (gain.before, gain.after))
    names = list(gain.ccc_change)[len(gain.ccc_change) == 2 :]

    def values(figure: ByTarget) -> list[str]:
        return [number(figure[name].value) for name in names]

    def changes(figure: ByTarget) -> list[str]:
        return [with_interval(figure[name], "+") for name in names]

    rows = {
        "residual D before": values(before.residuals),
        "residual D after": values(after.residuals),
        "change in residual D": changes(gain.residual_change),
        "residual floor": values(after.residual_floor),
        "CCC before": values(gain.before.ccc),
        "CCC after": values(gain.after.ccc),
        "change in CCC": changes(gain.ccc_change),
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=[printable(name) for name in names])
    heading = (
        f"On {before.groups:,} validation {gain.voice}s, each left out of the fit that calibrated them. "
        "Brackets hold 95% intervals.\n"
        "Residual D is how far their mean errors lie apart. A model without any bias would score the floor."
    )
    return [f"{heading}\n{table.to_string()}", _verdict(gain)]


def _verdict(gain: Gain) -> str:
    change, before = gain.residual_change[MEAN], gain.before.discrimination[gain.voice].residuals[MEAN].value
    if math.isnan(change.value):
        return "Some targets have too few rated speakers to compare. Read each target's own change above."
    if change.value >= 0:
        return "Calibration gained nothing on the speakers left out. The model's own predictions are as good."
    doubt = "" if change.high < 0 else ", but the interval allows for no gain at all"
    return f"Calibration lowered residual D by {-change.value / before:.0%} on the speakers left out{doubt}."
