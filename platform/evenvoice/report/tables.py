"""The tables of a sweep's chosen trials. A cell holds text, a number or an Estimate; NaN is an empty one."""

import pandas as pd

from evenvoice.audit.estimates import MEAN, ByTarget, Estimate
from evenvoice.audit.scores import Scores, confusions, score
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.corpora.targets import Target
from evenvoice.emotion.scoring import metrics_in
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.remarks import voice_name

LABELS, RESIDUAL = "labels", "residual D"
_WORST_SHOWN = 10


def emotion_table(results: EmotionResults) -> pd.DataFrame:
    """The fairness paper's Table 2 on the test split, and residual D. Columns are (figure, target)."""

    def cells(figures: dict[str, ByTarget]) -> dict[tuple[str, str], Estimate]:
        return {
            (title, target): figure[target]
            for title, figure in figures.items()
            for target in results.clips.targets.names
            if target in figure
        }

    titles = {name: f"D by {voice_name(name)}" for name in results.reference.scores.discrimination}
    by_column = results.reference.scores.discrimination
    rows: dict[str, dict] = {LABELS: cells({titles[name]: own.labels for name, own in by_column.items()})}
    for chosen in results.variants.values():
        scores = chosen.scores
        figures = {"UAR": scores.uar, "CCC": scores.ccc}
        figures |= {titles[name]: own.predictions for name, own in scores.discrimination.items()}
        figures |= {RESIDUAL: scores.discrimination[results.voice].residuals} if results.voice else {}
        rows[chosen.label] = cells(figures)
    columns = pd.MultiIndex.from_tuples(rows[results.reference.label])
    return pd.DataFrame(list(rows.values()), index=list(rows)).reindex(columns=columns).dropna(how="all")


def abbreviated(table: pd.DataFrame) -> pd.DataFrame:
    """Table 2 for a narrow page. The paper's initials would give dominance the letter of discrimination."""
    return table.rename(columns={name: f"{name[:3].title()}." for name in DEFAULT_TARGETS}, level=1)


def with_settings(results: EmotionResults) -> dict[str, str]:
    """For each variant's label, that label with its strength."""
    return {own.label: f"{own.label} {own.setting}".strip() for own in results.variants.values()}


def by_test_set(results: EmotionResults) -> pd.DataFrame:
    """Table 2 on each named test set. Rows are (test set, variant)."""
    tables = {name: emotion_table(own) for name, own in results.test_sets.items()}
    return pd.concat(tables) if tables else pd.DataFrame()


def honest_table(results: EmotionResults) -> pd.DataFrame:
    """Means over the targets, with the figures by which to read D."""
    rows = {}
    for chosen in results.variants.values():
        scores = chosen.scores
        by_voice = _discrimination_cells(scores, results.voice) if results.voice else {}
        figures = {"UAR": scores.uar, "CCC": scores.ccc, "spread": scores.spread}
        rows[chosen.label] = {title: figure[MEAN] for title, figure in figures.items() if figure} | by_voice
    return _under_labels(rows, results, results.voice)


def metrics_table(trials: pd.DataFrame, split: str) -> pd.DataFrame:
    """The chosen variants' means over the seeds for emotion.metrics. Columns are (metric, target)."""
    chosen = trials[trials["selected"] & (trials["kind"] == "emotion")]
    if chosen.empty:
        return pd.DataFrame()
    columns: dict[tuple[str, str], pd.Series] = {}
    for name in metrics_in(chosen.iloc[0].dropna().to_dict()):
        key = f"{split}/{name}"
        own = [column for column in chosen if column == key or column.startswith(f"{key}/")]
        columns |= {(name, column[len(key) + 1 :] or MEAN): chosen[column] for column in own}
    if not columns:
        return pd.DataFrame()
    return pd.DataFrame(columns).groupby(chosen["variant"], sort=False).mean(skipna=False).rename_axis(None)


def group_table(results: EmotionResults, column: str) -> pd.DataFrame:
    """D by any column, as means over the targets."""
    rows = {
        chosen.label: _discrimination_cells(score(results.clips, chosen.predictions, [column]), column)
        for chosen in results.variants.values()
    }
    return _under_labels(rows, results, column)


def gap_table(results: EmotionResults, column: str) -> pd.DataFrame:
    """Other measures of how evenly a column's groups are served, as means over the targets."""
    services = results.services[column]
    rows = {LABELS: {"Wasserstein gap": services[results.reference.name].labels_wasserstein[MEAN].value}}
    for name, chosen in results.variants.items():
        own = services[name]
        figures = {
            "Wasserstein gap": own.wasserstein,
            "CCC gap": own.ccc_gap,
            "worst tenth's CCC": own.worst_decile_ccc,
            "worst tenth's bias": own.worst_decile_bias,
            "rank correlation": own.rank_correlation,
        }
        rows[chosen.label] = {title: figure[MEAN].value for title, figure in figures.items()}
    return pd.DataFrame.from_dict(rows, orient="index").dropna(axis="columns", how="all")


def worst_table(results: EmotionResults, column: str, compared: list[Chosen]) -> pd.DataFrame:
    """The groups for whom the first of `compared` has the lowest CCC, and then a row for all groups.

    That row has the total of the clips, the mean CCC, and the mean size of the bias.
    """
    outputs = results.clips.targets.outputs
    members = {
        own.label: results.services[column][own.name].members.query("scored").set_index("name")
        for own in compared
    }
    first = members[compared[0].label]
    sizes = {("", name): own for name, own in first.filter(["clips", "speakers"]).items()}
    figures = {("", f"CCC of {label}"): own["ccc"] for label, own in members.items()}
    biases = {
        (f"bias of {label}", one): own[f"bias/{one}"] for label, own in members.items() for one in outputs
    }
    table = pd.DataFrame(sizes | figures | biases).reindex(first.index[:_WORST_SHOWN])
    everyone = {("", "clips"): first["clips"].sum()} | {name: own.mean() for name, own in figures.items()}
    everyone |= {name: own.abs().mean() for name, own in biases.items()}
    last = pd.DataFrame([everyone], [f"all {len(first):,}, unsigned"], table.columns, dtype=object)
    return pd.concat([table.astype(object), last])


def class_table(results: EmotionResults, target: Target) -> pd.DataFrame:
    """Each variant's figures for each class. Columns are (figure, class)."""
    rows = {}
    for chosen in results.variants.values():
        figures = {"recall": chosen.scores.uar}
        if results.voice:
            own = chosen.scores.discrimination[results.voice]
            figures |= {f"D by {voice_name(results.voice)}": own.predictions, RESIDUAL: own.residuals}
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


def _discrimination_cells(scores: Scores, column: str) -> dict[str, Estimate]:
    own = scores.discrimination[column]
    return {
        "D": own.predictions[MEAN],
        "floor": own.floor[MEAN],
        RESIDUAL: own.residuals[MEAN],
        "residual floor": own.residual_floor[MEAN],
    }


def _under_labels(rows: dict, results: EmotionResults, column: str | None) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(rows, orient="index")
    if column is None:
        return table
    perfect = _discrimination_cells(score(results.clips, results.clips.labels, [column]), column)
    labels = pd.DataFrame([{"D": perfect["D"], "floor": perfect["floor"]}], index=[LABELS])
    return pd.concat([labels, table])[table.columns]
