"""Speaker codes compared by the bytes that they store."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from evenvoice.audit.clips import affordable_draws, observed_and_draws
from evenvoice.audit.estimates import Estimate
from evenvoice.report.remarks import counted
from evenvoice.results.code_choice import ChosenCode
from evenvoice.results.folder import RunFolder, Trial

WHOLE = "dense"


@dataclass(frozen=True)
class Best(Estimate):
    """The highest of the figures that it is compared with."""


def named(code: ChosenCode) -> str:
    if code.method == WHOLE:
        return f"{WHOLE}, the whole embedding"
    return f"{code.method} at {code.bits} {'bits' if is_compact(code) else 'units'}"


def whole_embedding(codes: list[ChosenCode]) -> ChosenCode | None:
    return next((code for code in codes if code.method == WHOLE), None)


def top1(code: ChosenCode) -> Estimate:
    """Test top-1, with an interval from drawing the queried speakers. Version 0.1.0 kept nothing to draw."""
    samples: list[np.ndarray] = []
    for source in code.sources:
        if not (seeds := _by_speaker(*source)):
            return Estimate(code.figures["test/top1"])
        queries, found = seeds[0]["queries"], np.mean([seed["found"] for seed in seeds], axis=0)
        counts = _counts(len(queries), len(samples))
        samples.append(counts @ found / (counts @ queries))
    draws = min(map(len, samples))
    estimate = Estimate.of(np.mean([own[:draws] for own in samples], axis=0))
    # An unfinished run may have replaced some folds since they were pooled.
    is_current = math.isclose(estimate.value, code.figures["test/top1"])
    # Where every query is found, all draws agree, and their interval would claim certainty.
    return estimate if is_current and estimate.low < estimate.high else Estimate(code.figures["test/top1"])


def task(code: ChosenCode) -> str:
    """The test's size in words, or empty for a run of version 0.1.0."""
    parts = [seed for folder, trials in code.sources for seed in _by_speaker(folder, trials[:1])]
    if len(parts) < len(code.sources):
        return ""
    galleries = sorted({int(part["gallery"][0]) for part in parts})
    fewest = f"{galleries[0]:,} to " * (len(galleries) > 1)
    return (
        f"{sum(int(part['queries'].sum()) for part in parts):,} test queries, among "
        f"{fewest}{counted(galleries[-1], 'enrolled speaker')}{' in each fold' * (len(parts) > 1)}"
    )


def top1_tables(codes: list[ChosenCode]) -> dict[str, pd.DataFrame]:
    """Methods × bytes stored. Codes of floats share no size with those of bits, so they stand apart."""
    cut = [code for code in by_size(codes) if code.method != WHOLE]
    groups = {
        "Codes of bits": [code for code in cut if is_compact(code)],
        "Larger codes, such as those of floats": [code for code in cut if not is_compact(code)],
    }
    return {title: _top1_table(own) for title, own in groups.items() if own}


def figures_table(codes: list[ChosenCode], titles: dict[str, str]) -> pd.DataFrame:
    """A row a code, the smallest first, with the figures that `titles` names and some code has."""
    ordered = sorted(by_size(codes), key=lambda code: code.stored_bytes)
    names = [WHOLE if code.method == WHOLE else named(code) for code in ordered]
    table = pd.DataFrame([code.figures for code in ordered], names).reindex(columns=list(titles))
    table = table.rename(columns=titles).dropna(axis="columns", how="all")
    return table.assign(bytes=[code.stored_bytes for code in ordered])[["bytes", *table]]


def by_size(codes: list[ChosenCode]) -> list[ChosenCode]:
    """Where several widths of a method take the same bytes, only the best on validation."""
    best = {(code.method, code.stored_bytes): code for code in codes}
    for code in codes:
        if code.figures["valid/top1"] > best[code.method, code.stored_bytes].figures["valid/top1"]:
            best[code.method, code.stored_bytes] = code
    return list(best.values())


def _top1_table(codes: list[ChosenCode]) -> pd.DataFrame:
    columns = {}
    for size in sorted({code.stored_bytes for code in codes}):
        cells = {code.method: top1(code) for code in codes if code.stored_bytes == size}
        highest = max(round(cell.value, 3) for cell in cells.values())
        columns[counted(size, "byte")] = {
            method: Best(**vars(cell)) if len(cells) > 1 and round(cell.value, 3) == highest else cell
            for method, cell in cells.items()
        }
    return pd.DataFrame(columns, index=list(dict.fromkeys(code.method for code in codes)))


def is_compact(code: ChosenCode) -> bool:
    return code.stored_bytes <= math.ceil(code.bits / 8)


def _by_speaker(folder: RunFolder, trials: list[Trial]) -> list[dict[str, np.ndarray]]:
    """Each seed's counts, or none unless all seeds have them."""
    has_counts = all("predictions" in (folder.result(trial) or {}).get("checksums", ()) for trial in trials)
    return [folder.arrays(trial, "predictions") for trial in trials] if has_counts else []


@lru_cache(16)
def _counts(speakers: int, fold: int) -> np.ndarray:
    """All codes share their draws, which take longer to make than to use."""
    return observed_and_draws(speakers, affordable_draws(speakers), seed=fold)
