"""Figures and verdicts as text, for terminals and pages alike."""

import math

from evenvoice.audit.estimates import Estimate
from evenvoice.audit.shrinking import Comparison, Verdict


def printable(text: str) -> str:
    r"""Spell out the characters that a terminal would obey, or that would hide or reorder text.

    >>> printable("a\x1b[2Jé")
    'a\\x1b[2Jé'
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def number(value: float, sign: str = "", decimals: int = 3) -> str:
    """Empty for NaN. `sign` is "+" to show that of a change."""
    return "" if math.isnan(value) else f"{value:{sign}z.{decimals}f}"


def ends(estimate: Estimate, sign: str = "", decimals: int = 3) -> str:
    if math.isnan(estimate.low):
        return ""
    return f"[{number(estimate.low, sign, decimals)}, {number(estimate.high, sign, decimals)}]"


def with_interval(estimate: Estimate, sign: str = "", decimals: int = 3) -> str:
    return f"{number(estimate.value, sign, decimals)} {ends(estimate, sign, decimals)}".strip()


def explain(comparison: Comparison, decimals: int = 4) -> str:
    """The evidence for a verdict."""
    if comparison.verdict == Verdict.UNDEFINED:
        return "The baseline needs a positive CCC, and both need a defined discrimination."
    excess = with_interval(comparison.against_shrinking, "+", decimals)
    if comparison.above_shrinking:
        evidence = f"No shrinking reaches its CCC. Against the most accurate (scale {comparison.scale:.2f})"
    else:
        evidence = f"Against the baseline shrunk to the same CCC (scale {comparison.scale:.2f})"
    residual = with_interval(comparison.residual_change, "+", decimals)
    caveats = "".join(f" Its {caveat}." for caveat in comparison.caveats)
    return f"{evidence}, D differs by {excess}. From the baseline, residual D changes by {residual}.{caveats}"
