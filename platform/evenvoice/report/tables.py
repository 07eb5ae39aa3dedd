"""The papers' tables, from the chosen trials of a sweep. Figures are means over the seeds."""

import pandas as pd

from evenvoice.emotion.data import GROUP_COLUMNS
from evenvoice.sweep.folder import Sweep

LABELS = "labels"


def emotion_table(trials: pd.DataFrame, sweep: Sweep) -> pd.DataFrame:
    """The fairness paper's Table 2 on the test split. Columns are (figure, target)."""
    chosen = trials[trials["selected"] & (trials["kind"] == "emotion")]
    if chosen.empty:
        return pd.DataFrame()
    figures = {"ccc": "CCC"} | {f"discrimination_{name}": f"D {name}" for name in GROUP_COLUMNS}
    columns = {"lambda": ("", "λ")} | {
        key: (title, target[0].upper())
        for figure, title in figures.items()
        for target in sweep.targets
        if (key := f"test/{figure}/{target}") in chosen
    }
    means = chosen.groupby("variant", sort=False)[list(columns)].mean()
    table = pd.concat([pd.DataFrame([sweep.labels], index=[LABELS], columns=means.columns), means])
    return table.set_axis(pd.MultiIndex.from_tuples(columns.values()), axis="columns")


def bits_table(trials: pd.DataFrame) -> pd.DataFrame:
    """Test top-k accuracy. Rows are (method, k) and columns are widths."""
    chosen = trials[trials["selected"] & (trials["kind"] == "codes")]
    if chosen.empty:
        return pd.DataFrame()
    accuracies = {f"test/top{k}": f"top-{k}" for k in (1, 3, 5)}
    long = chosen.rename(columns=accuracies).melt(["method", "bits"], list(accuracies.values()), var_name="k")
    table = long.pivot_table("value", ["method", "k"], "bits")
    return table.reindex(chosen["method"].unique(), level="method")
