"""The tables of a sweep's chosen trials. A cell holds text, a number or an Estimate; NaN is an empty one."""

import pandas as pd

from evenvoice.audit.estimates import MEAN, ByTarget, Estimate
from evenvoice.audit.groups import Service
from evenvoice.audit.scores import Scores, confusions, score
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.targets import Target
from evenvoice.report.chosen import EmotionResults

LABELS = "labels"


def column_titles(results: EmotionResults) -> dict[str, str]:
    """As in the paper, the default targets go by their initials."""
    names = results.clips.targets.names
    return {name: name[0].upper() if set(names) <= set(DEFAULT_TARGETS) else name for name in names}


def emotion_table(results: EmotionResults) -> pd.DataFrame:
    """The fairness paper's Table 2 on the test split. Columns are (figure, target)."""
    names = column_titles(results)

    def cells(figures: dict[str, ByTarget]) -> dict[tuple[str, str], Estimate]:
        return {
            (title, names[target]): figure[target]
            for title, figure in figures.items()
            for target in names
            if target in figure
        }

    by_column = results.reference.scores.discrimination
    rows: dict[str, dict] = {LABELS: cells({f"D {name}": own.labels for name, own in by_column.items()})}
    for chosen in results.variants.values():
        unfairness = {f"D {name}": own.predictions for name, own in chosen.scores.discrimination.items()}
        rows[chosen.label] = {("", "setting"): chosen.setting} | cells(
            {"UAR": chosen.scores.uar, "CCC": chosen.scores.ccc} | unfairness
        )
    columns = pd.MultiIndex.from_tuples(rows[results.reference.label])
    return pd.DataFrame(list(rows.values()), index=list(rows)).reindex(columns=columns).dropna(how="all")


def by_test_set(results: EmotionResults) -> pd.DataFrame:
    """Table 2 on each named test set. Rows are (test set, variant)."""
    tables = {name: emotion_table(own).drop(columns="", level=0) for name, own in results.test_sets.items()}
    return pd.concat(tables) if tables else pd.DataFrame()


def honest_table(results: EmotionResults) -> pd.DataFrame:
    """Means over the targets, with the figures by which to read D."""
    rows = {}
    for chosen in results.variants.values():
        scores = chosen.scores
        by_voice = _discrimination_cells(scores, results.voice) if results.voice else {}
        figures = {"UAR": scores.uar, "CCC": scores.ccc, "spread": scores.spread}
        rows[chosen.label] = {title: figure[MEAN] for title, figure in figures.items() if figure} | by_voice
    return _under_labels(rows, results, results.voice, {})


def group_table(results: EmotionResults, column: str, services: dict[str, Service]) -> pd.DataFrame:
    """Means over the targets for any column. `services` are each variant's, by that column."""
    rows = {}
    for name, chosen in results.variants.items():
        own = services[name]
        figures = {
            "Wasserstein gap": own.wasserstein,
            "CCC gap": own.ccc_gap,
            "worst decile's CCC": own.worst_decile_ccc,
            "worst decile's |bias|": own.worst_decile_bias,
            "rank correlation": own.rank_correlation,
        }
        rows[chosen.label] = _discrimination_cells(
            score(results.clips, chosen.predictions, [column]), column
        ) | {title: figure[MEAN].value for title, figure in figures.items()}
    gap = {"Wasserstein gap": services[results.reference.name].labels_wasserstein[MEAN].value}
    return _under_labels(rows, results, column, gap).dropna(axis="columns", how="all")


def worst_table(results: EmotionResults, services: dict[str, Service], shown: int) -> pd.DataFrame:
    """The groups with the reference's lowest CCC: its bias for them, and every variant's CCC."""
    members = {name: own.members.query("scored").set_index("name") for name, own in services.items()}
    reference = results.reference
    worst = members[reference.name].head(shown)
    bias = {
        (f"bias of {reference.label}", target): worst[f"bias/{target}"]
        for target in results.clips.targets.outputs
    }
    ccc = {
        ("CCC", chosen.label): members[name]["ccc"].reindex(worst.index)
        for name, chosen in results.variants.items()
        if chosen is reference or chosen.variant.role in ("paper", "ours", "plug-in")
    }
    sizes = {("", name): own for name, own in worst.filter(["clips", "speakers"]).items()}
    return pd.DataFrame(sizes | bias | ccc).rename_axis(None)


def class_table(results: EmotionResults, target: Target) -> pd.DataFrame:
    """Each variant's figures for each class. Columns are (figure, class)."""
    rows = {}
    for chosen in results.variants.values():
        figures = {"recall": chosen.scores.uar}
        if results.voice:
            own = chosen.scores.discrimination[results.voice]
            figures |= {f"D {results.voice}": own.predictions, "residual D": own.residuals}
        rows[chosen.label] = {
            (title, name): figure[output]
            for title, figure in figures.items()
            for name, output in zip(target.classes, target.outputs, strict=True)
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def confusion_tables(results: EmotionResults) -> dict[str, pd.DataFrame]:
    """The reference's, for each target of categories. Each row gives shares of its class's clips."""
    tables = confusions(results.clips, results.reference.predictions)
    return {name: counts.div(counts.sum(axis=1), axis=0) for name, counts in tables.items()}


def validation_table(trials: pd.DataFrame) -> pd.DataFrame:
    """The chosen emotion variants' validation figures, for a sweep that has no test figures."""
    chosen = trials[trials["selected"] & (trials["kind"] == "emotion")]
    if chosen.empty or "test/ccc" in chosen or "valid/ccc" not in chosen:
        return pd.DataFrame()
    figures = chosen.filter(regex="^valid/(uar|ccc|spread|discrimination_[^/]+)$")
    return figures.groupby(chosen["variant"], sort=False).mean().rename_axis(None)


def bits_table(trials: pd.DataFrame) -> pd.DataFrame:
    """Test top-k accuracy. Rows are (method, k) and columns are widths."""
    chosen = trials[trials["selected"] & (trials["kind"] == "codes")]
    if chosen.empty:
        return pd.DataFrame()
    accuracies = {f"test/top{k}": f"top-{k}" for k in (1, 3, 5)}
    long = chosen.rename(columns=accuracies).melt(["method", "bits"], list(accuracies.values()), var_name="k")
    table = long.pivot_table("value", ["method", "k"], "bits")
    return table.reindex(chosen["method"].unique(), level="method").rename_axis(index=[None, None])


def _discrimination_cells(scores: Scores, column: str) -> dict[str, Estimate]:
    own = scores.discrimination[column]
    return {
        "D": own.predictions[MEAN],
        "floor": own.floor[MEAN],
        "residual D": own.residuals[MEAN],
        "residual floor": own.residual_floor[MEAN],
    }


def _under_labels(rows: dict, results: EmotionResults, column: str | None, more: dict) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(rows, orient="index")
    if column is None:
        return table
    perfect = _discrimination_cells(score(results.clips, results.clips.labels, [column]), column)
    labels = pd.DataFrame([{"D": perfect["D"], "floor": perfect["floor"]} | more], index=[LABELS])
    return pd.concat([labels, table])[table.columns]
