"""What a sweep will take, known before anything is extracted."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from evenvoice.dataset.corpus import Corpus, missing_shards
from evenvoice.emotion.head_options import FinetunedOptions
from evenvoice.emotion.space import EmotionTrial
from evenvoice.errors import UserError
from evenvoice.extraction.shards import require_space
from evenvoice.results.cross_validation import notes_by_fold, partial_variant_notes
from evenvoice.results.folder import RunFolder
from evenvoice.sweep.plan import Plan, draft_plan
from evenvoice.sweep.search_plan import foresee_draws, take_out_studies
from evenvoice.sweep.settings import SweepSettings

_USUAL_DIMENSION = 192
OTHER_STORE = (
    "Free some space, set store.path to a larger disk, or use the pooled head, which keeps no frames."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Preview:
    emotion_trials: int
    """At most: the variants that need clusters are left out later if too few are found."""
    code_trials: int
    clips: int
    clips_to_extract: int
    store_bytes: int
    folder_bytes: int
    notes: list[str]
    """What will be left out, and why."""


def check_sweep(settings: SweepSettings, corpora: Sequence[Corpus], folder: RunFolder) -> None:
    """Refuse a sweep that cannot run or fit on the disks, and say what it leaves out, before it starts."""
    needs = preview(settings, corpora)
    require_space(corpora[0].settings.store, needs.store_bytes, OTHER_STORE)
    require_space(folder.path, needs.folder_bytes, "Free some space, or give another --out.")
    if needs.notes and (needs.clips_to_extract or len(corpora) > 1):
        log.warning("\n".join(needs.notes))


def preview(settings: SweepSettings, corpora: Sequence[Corpus]) -> Preview:
    """Preview the sweep of one corpus, or those of a cross-validation's folds, which share features."""
    swept = [corpus for corpus in corpora if not corpus.settings.data.is_all_folds]
    plans = [draft_plan(settings, corpus) for corpus in swept]
    for corpus, plan in zip(swept, plans, strict=True):
        take_out_studies(plan, settings, corpus)
        foresee_draws(plan, settings)
    by_fold = {corpus.settings.data.fold or "": plan for corpus, plan in zip(swept, plans, strict=True)}
    if any(plan.emotion for plan in plans):
        for fold, plan in by_fold.items():
            if not plan.emotion:
                raise UserError(
                    f"Fold {fold} cannot train or test an emotion model. {' '.join(plan.notes)} "
                    "Remove the clips that have no labels, or choose other data.folds."
                )
    emotion_sizes, code_sizes = zip(*map(partial(_saved_values, settings), swept, plans), strict=True)
    corpus = corpora[0]
    shards = missing_shards(corpora)
    return Preview(
        emotion_trials=sum(map(len, emotion_sizes)),
        code_trials=sum(map(len, code_sizes)),
        clips=max(len(one.clips) for one in corpora),
        clips_to_extract=sum(not clip.perturbation for shard in shards for clip in shard.clips),
        store_bytes=corpus.extraction.bytes_needed(shards),
        folder_bytes=4 * sum(map(sum, emotion_sizes + code_sizes)),
        notes=_notes(by_fold),
    )


def _notes(plans: dict[str, Plan]) -> list[str]:
    notes = notes_by_fold({fold: plan.notes for fold, plan in plans.items()})
    return notes + partial_variant_notes({fold: plan.variants for fold, plan in plans.items()})


def _saved_values(settings: SweepSettings, corpus: Corpus, plan: Plan) -> tuple[list[int], list[int]]:
    """Estimate how many numbers each emotion trial and each code trial saves in the run folder."""
    shape = corpus.extraction.shape
    code_sizes = [2 * trial.bits * _USUAL_DIMENSION for pack in plan.code_packs for trial in pack]
    emotion_sizes = []
    if settings.emotion and plan.emotion:
        hidden, statistics = (64, 2) if settings.emotion.is_pooled else (16, 1)
        inputs = statistics * shape.width if shape else 0
        given = 0 if corpus.given_features is None else corpus.given_features.vectors.shape[1]
        trained = [
            (len(trial.layers) * inputs + given + 1500) * hidden
            + (_tuned_values(trial, shape.width) if shape else 0)
            for pack in plan.emotion_packs
            for trial in pack
        ]
        outputs = len(plan.emotion.targets.outputs)
        adjusted = [0] * len(settings.seeds) * settings.emotion.count_adjustments(plan.variants)
        emotion_sizes = [size + outputs * len(corpus.clips) for size in trained + adjusted]
    return emotion_sizes, code_sizes


def _tuned_values(trial: EmotionTrial, width: int) -> int:
    """A layer has four square matrices, and two of four times that size."""
    if not trial.tunes_encoder:
        return 0
    rank = FinetunedOptions.model_validate(dict(trial.head_options)).rank
    return (trial.layers[-1] - trial.frame_layers[0]) * width * (18 * rank or 12 * width)
