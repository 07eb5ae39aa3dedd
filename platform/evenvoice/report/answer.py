"""What to do with a sweep, in the same few sentences for the page, the terminal and MLflow."""

import math
from dataclasses import dataclass
from pathlib import Path

from evenvoice.audit.clips import FEW_SPEAKERS
from evenvoice.audit.estimates import MEAN, Estimate
from evenvoice.audit.shrinking import Verdict
from evenvoice.audit.wording import number
from evenvoice.bundles.writing import bundle_paths
from evenvoice.report import code_tables
from evenvoice.report.chosen import Chosen, EmotionResults
from evenvoice.report.contents import Report
from evenvoice.report.remarks import counted, tested_clips, voice_name
from evenvoice.results.code_choice import code_reason, recommended_code
from evenvoice.results.folder import Kind, Trial
from evenvoice.results.recommendation import BASELINE, Recommendation


@dataclass(frozen=True)
class Answer:
    headline: str
    points: dict[str, str]
    """Sentences, under the question that they answer."""


def answers(report: Report, home: Path = Path()) -> dict[Kind, Answer]:
    """`home` is the run folder, as the reader should see it in a model's path."""
    bundles = bundle_paths(report.folder, report.sweep)
    paths = {key: str(home / path.relative_to(report.folder.path)) for key, path in bundles.items()}
    found: dict[Kind, Answer] = {}
    if report.recommendation:
        found["emotion"] = _emotion(report, report.recommendation, paths)
    if report.codes:
        found["codes"] = _search(report, paths)
    return found


def _emotion(report: Report, recommendation: Recommendation, paths: dict[str, str]) -> Answer:
    best, lone, chosen = recommendation.best, recommendation.for_lone_clips.trial, report.recommended
    name = best.trial.name
    about = best.variant.about
    if name != BASELINE and any(trial.name == BASELINE for trial in recommendation.ranking):
        about += " The baseline is the model that was trained for accuracy alone."
    points = {"Where": paths[best.trial.key]} if best.trial.key in paths else {}
    points |= {"What": f"Predicts {', '.join(report.sweep.targets)}. {about}", "Why": best.reason}
    if recommendation.differs:
        points["Lone clips"] = (
            f"It needs tens of clips of each speaker at once. So evenvoice predict takes "
            f"{paths.get(lone.key, lone.name)} from this run, unless you give "
            f"--calibrate {recommendation.calibrate_by}."
        )
    if chosen and report.results:
        points["Accuracy"] = _accuracy(chosen, report.results, report.sweep.is_pooled)
        points |= _evenness(chosen, report.results, report.sweep.is_pooled)
    else:
        points["Accuracy"] = "It has no test figure, and the validation figures that chose it flatter it."
    unhelpful = " No variant is shown to help." * (best.ground == "unbeaten")
    return Answer(f"To rate emotion, use {name}.{unhelpful}", points)


def _accuracy(chosen: Chosen, results: EmotionResults, is_pooled: bool) -> str:
    scores = chosen.scores
    has_baseline = chosen.name != BASELINE and BASELINE in results.variants
    baseline = results.variants[BASELINE].scores if has_baseline else None
    tested = tested_clips(results)
    said = (
        f"{'In cross-validation on' if is_pooled else 'On'} {tested}, its concordance correlation "
        f"coefficient (CCC) is {_ranged(scores.ccc[MEAN])}, where 1 is perfect agreement with the labels "
        "and 0 is none."
    )
    said += f" The baseline's is {number(baseline.ccc[MEAN].value)}." if baseline else ""
    if scores.uar:
        said += f" Its unweighted average recall (UAR) of the classes is {_ranged(scores.uar[MEAN])}."
        said += f" The baseline's is {number(baseline.uar[MEAN].value)}." if baseline else ""
    return said + _over_seeds(chosen.trials)


def _over_seeds(trials: list[Trial]) -> str:
    """The answer names one seed's model, whose card has other figures."""
    return f" The figures are means over {len(trials)} seeds." * (len(trials) > 1)


def _evenness(chosen: Chosen, results: EmotionResults, is_pooled: bool) -> dict[str, str]:
    if not (voice := results.voice):
        return {"Evenness": "It was not measured, because no two test speakers have enough clips."}
    own, speaker = chosen.scores.discrimination[voice], voice_name(voice)
    said = (
        f"Residual D measures how much the mean error differs from one {speaker} to another, and lower is "
        f"more even. This model's is {number(own.residuals[MEAN].value)}"
    )
    if chosen.comparison:
        baseline = results.variants[BASELINE].scores.discrimination[voice].residuals[MEAN]
        said += f", and the baseline's {number(baseline.value)}"
    said += (
        f". A model without any bias would score about {number(own.residual_floor[MEAN].value)} by chance."
    )
    changes = {
        one.name: one.comparison.residual_change
        for one in results.variants.values()
        if one.comparison and (one is chosen or chosen.name == BASELINE) and one.variant.role != "control"
    }
    changes = {name: change for name, change in changes.items() if not math.isnan(change.value)}
    if not changes:
        return {"Evenness": said}
    name = min(changes, key=lambda name: changes[name].value)
    certainty = _certainty(chosen, name, changes[name], own.groups, speaker, is_pooled)
    if chosen.comparison and chosen.comparison.verdict == Verdict.WORSE:
        certainty += (
            f" But merely pulling all of the baseline's predictions towards their mean would bring the "
            f"{speaker}s' mean predictions closer together, at the same CCC."
        )
    return {"Evenness": said, "How sure": certainty}


def _certainty(
    chosen: Chosen, name: str, change: Estimate, speakers: int, speaker: str, is_pooled: bool
) -> str:
    """`change` is that of the variant `name`: the recommended one, or else the most even on the test."""
    tested, is_few = counted(speakers, f"test {speaker}"), speakers < FEW_SPEAKERS
    size = number(change.value, "+", 4) if is_few else _ranged(change, "+", 4)
    if name == chosen.name:
        evidence = f"From the baseline, residual D changes by {size}."
    else:
        evidence = f"On the test clips the most even variant is {name}, which changes residual D by {size}."
    if is_few:
        return f"{evidence} With only {tested}, that cannot be told from chance."
    if change.high < 0 and name != chosen.name:
        return (
            f"{evidence} That is a clear gain, but test clips must not choose a model, so confirm it on "
            "other speakers first."
        )
    if change.high < 0 and is_pooled:
        return (
            f"{evidence} That is a clear gain for the {tested}. But each fold is validated on {speaker}s "
            "that another fold tests, so they also helped to choose this model."
        )
    if change.high < 0:
        return f"The {tested} confirm that its errors are more even. {evidence}"
    if change.low > 0:
        return f"{evidence} So for the {tested}, its errors are clearly less even than the baseline's."
    return f"{evidence} With {tested}, that may be chance."


def _search(report: Report, paths: dict[str, str]) -> Answer:
    code = recommended_code(report.codes)
    assert code
    key = code.trials[0].key
    points = {"Where": paths[key]} if key in paths else {}
    if report.sweep.is_pooled and code.has_model:
        points["Where"] = "Each fold has its own, in its models folder."
    cost = f"It stores {counted(code.stored_bytes, 'byte')} for each speaker"
    accuracy = f"It ranks the right speaker first for {_share(code_tables.top1(code))} of "
    accuracy += f"{code_tables.task(code) or 'the test queries'}."
    if (whole := code_tables.whole_embedding(report.codes)) and code.method != whole.method:
        cost += f", where the whole embedding takes {whole.stored_bytes:,}"
        accuracy += f" The whole embedding scores {whole.figures['test/top1']:.1%}."
    if "Where" in points and not code_tables.is_compact(code):
        cost += ". The bits in its folder's name are not its size"
    points |= {"Cost": f"{cost}.", "Why": code_reason(code), "Accuracy": accuracy + _over_seeds(code.trials)}
    compact = recommended_code(list(filter(code_tables.is_compact, report.codes)))
    if compact and compact.stored_bytes < code.stored_bytes:
        points["Smaller"] = (
            f"To save space, use {code_tables.named(compact)}. It stores "
            f"{counted(compact.stored_bytes, 'byte')}, and scores {_share(code_tables.top1(compact))}."
        )
    return Answer(f"To search for speakers, use {code_tables.named(code)}.", points)


def _ranged(estimate: Estimate, sign: str = "", decimals: int = 3) -> str:
    value, low, high = (number(one, sign, decimals) for one in (estimate.value, estimate.low, estimate.high))
    return f"{value or 'undefined'} (95% interval {low} to {high})" if low else value or "undefined"


def _share(estimate: Estimate) -> str:
    ends = "" if math.isnan(estimate.low) else f" (95% interval {estimate.low:.1%} to {estimate.high:.1%})"
    return f"{estimate.value:.1%}{ends}"
