"""What the terminal and the page both say about a sweep."""

from collections import Counter, defaultdict

from evenvoice.audit.estimates import MEAN
from evenvoice.audit.shrinking import Verdict
from evenvoice.report.chosen import SEVERAL_CLIPS, EmotionResults
from evenvoice.report.contents import Report
from evenvoice.results.folder import Sweep

SYNTHETIC = (
    "This corpus is synthetic. The figures show that the pipeline works, and say nothing about real speech."
)
VALIDATION_ONLY = "These clips chose the models, so the figures flatter them. There is no test figure."


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def voice_name(column: str) -> str:
    return "pseudo-speaker" if column == "cluster" else column


def tested_clips(results: EmotionResults) -> str:
    clips, voice = results.clips, results.clips.resampled
    speakers = f" of {counted(len(clips.groupings[voice].names), voice_name(voice))}" if voice else ""
    return counted(len(clips.labels), "test clip") + speakers


def basis(sweep: Sweep) -> str:
    seeds = len(sweep.space["seeds"])
    return "synthetic " * sweep.synthetic + "test split" + f", mean of {seeds} seeds" * (seeds > 1)


def sweep_notes(report: Report) -> list[str]:
    """What was left out or went wrong, and what limits the figures."""
    sweep, trials, results = report.sweep, report.trials, report.results
    notes = list(sweep.notes)
    statuses = Counter(trials["status"])
    if failed := statuses["failed"]:
        notes.append(
            f"{failed} of {len(trials)} trials failed. A setting with a failed seed is never chosen."
        )
    if stopped := statuses["stopped"]:
        notes.append(
            f"The scheduler stopped {stopped} of {len(trials)} trials early. Those are never chosen."
        )
    if pending := statuses["pending"]:
        notes.append(f"{pending} of {len(trials)} trials have not finished. Run the sweep again to go on.")
    elif "variant" in trials:
        chosen = {trial.name for trial in sweep.chosen("emotion")}
        if unchosen := [name for name in trials["variant"].dropna().unique() if name not in chosen]:
            notes.append(f"No setting of {', '.join(unchosen)} has defined validation figures on every seed.")
    if results:
        notes += results.clips.notes()
        if results.voice and not results.shrinking:
            notes.append("There is no baseline, so no variant is compared with shrinking.")
    return notes


def grid_edges(results: EmotionResults | None) -> list[str]:
    variants = results.variants.values() if results else ()
    return [
        f"The chosen λ is the {edge} in emotion.lambdas for {', '.join(names)}. "
        "Extend that list to see whether a better λ lies beyond it."
        for edge in ("largest", "smallest")
        if (names := [own.name for own in variants if own.grid_edge == edge])
    ]


def caveat_lines(results: EmotionResults) -> list[str]:
    """For the variants whose low D would otherwise flatter them, on all test clips or on one test set.

    Folds' models differ in their mean prediction. That adds to the pooled D, and hides a fold's flattening.
    """
    lines = []
    for label, signs in _signs_of_flattening(results).items():
        lines.append(f"{label} flattens real differences: its {' and its '.join(signs)}.")
    places = defaultdict(list)
    for name, own in results.test_sets.items():
        for label, signs in _signs_of_flattening(own).items():
            places[label, " and its ".join(signs)].append(name)
    for (label, said), names in places.items():
        lines.append(
            f"{label} flattens real differences in {len(names)} of {len(results.test_sets)} test sets or "
            f"folds ({', '.join(names)}): there its {said}."
        )
    return lines


def _signs_of_flattening(results: EmotionResults) -> dict[str, list[str]]:
    """By each variant's label. A fold has too few speakers for a verdict, so a very low D is a sign too."""
    signs = {}
    for own in results.variants.values() if results.voice else ():
        by_voice = own.scores.discrimination[str(results.voice)]
        if own.comparison and own.comparison.verdict == Verdict.BEATS and own.comparison.caveats:
            signs[own.label] = own.comparison.caveats
        elif by_voice.predictions[MEAN].value < by_voice.labels[MEAN].value / 2:
            signs[own.label] = ["D is under half of the labels' own"]
    return signs


def footnote(results: EmotionResults) -> str:
    return SEVERAL_CLIPS * any(own.variant.needs_several_clips for own in results.variants.values())
