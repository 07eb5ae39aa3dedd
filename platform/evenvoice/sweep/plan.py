"""Lists the trials that a sweep's settings ask for and that its extracted corpus can support."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from evenvoice.codes.protocol import RetrievalSets, retrieval_sets
from evenvoice.codes.space import CodeTrial, plan_packs
from evenvoice.corpora.groups import GROUP_COLUMNS
from evenvoice.corpora.manifest import RETRIEVAL_SPLITS
from evenvoice.dataset.corpus import Corpus, labelled, why_no_emotion, with_vectors
from evenvoice.dataset.given_features import GivenFeatures
from evenvoice.emotion.data import (
    TEST_SET,
    EmotionData,
    calibration_sets,
    emotion_data,
    voice_column,
)
from evenvoice.emotion.space import EmotionTrial
from evenvoice.emotion.variants import variant_named
from evenvoice.encoders.lookup import load_top_layers
from evenvoice.errors import UserError
from evenvoice.extraction.shards import KEY_COLUMNS
from evenvoice.metrics.discrimination import PAPER_MIN_CLIPS
from evenvoice.results.folder import Kind, Trial
from evenvoice.store.digests import digest, later_versions
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.features import StoredFeatures
from evenvoice.sweep.settings import SweepSettings
from evenvoice.sweep.study import Pack, Study

TrialSettings = EmotionTrial | CodeTrial


@dataclass
class Plan:
    """A sweep's trials, the packs in which they train, and the data that they train on."""

    emotion: EmotionData | None = None
    variants: dict[str, str | None] = field(default_factory=dict)
    """The variants that the data supports, each with its groups."""
    emotion_packs: list[list[EmotionTrial]] = field(default_factory=list)
    clips: pd.DataFrame | None = None
    """The clips of `emotion`."""
    codes: RetrievalSets | None = None
    code_packs: list[list[CodeTrial]] = field(default_factory=list)
    trials: dict[TrialSettings, Trial] = field(default_factory=dict)
    studies: list[Study] = field(default_factory=list)
    """What is searched. A study's draws join `trials`, but not the packs above."""
    other_seeds: tuple[int, ...] = ()
    """A study draws on the first seed, and its winner is repeated on these."""
    callbacks: tuple[Any, ...] = ()
    """The user's own, for Tune."""
    notes: list[str] = field(default_factory=list)
    clusters: list[dict[str, Any]] = field(default_factory=list)
    is_draft: bool = False

    def note_on(self, groups: str | None, note: str) -> None:
        """A draft's clusters are stand-ins, so it has nothing to say about their sizes."""
        if not (self.is_draft and groups == "cluster"):
            self.notes.append(note)

    @property
    def packs(self) -> list[Sequence[TrialSettings]]:
        return [*self.emotion_packs, *self.code_packs]

    def by_key(self) -> dict[str, tuple[TrialSettings, Trial]]:
        return {trial.key: (settings, trial) for settings, trial in self.trials.items()}

    def add(
        self, kind: Kind, packs: Sequence[Sequence[TrialSettings]], fingerprint: str, **names: str
    ) -> None:
        self.trials |= {one: _trial(kind, one, fingerprint, names) for pack in packs for one in pack}

    def like(self, planned: TrialSettings, members: Sequence[TrialSettings]) -> Pack:
        """A pack of other settings, on the same data as a trial of the plan."""
        trial, own = self.trials[planned], planned.params()
        names = {name: value for name, value in trial.params.items() if name not in own}
        return {one: _trial(trial.kind, one, trial.data_fingerprint, names) for one in members}

    def add_pack(self, pack: Pack) -> None:
        self.trials |= pack
        is_emotion = isinstance(next(iter(pack)), EmotionTrial)
        (self.emotion_packs if is_emotion else self.code_packs).append(list(pack))


def _trial(kind: Kind, settings: TrialSettings, fingerprint: str, names: Mapping[str, Any]) -> Trial:
    key = digest(kind, settings.params(), fingerprint, *later_versions(settings.versions))[:16]
    return Trial(key=key, kind=kind, params={**settings.params(), **names}, data_fingerprint=fingerprint)


def plan_sweep(settings: SweepSettings, corpus: Corpus, clips: pd.DataFrame) -> Plan:
    """The plan for the corpus's usable clips, once they are extracted."""
    clusters: list[dict[str, Any]] = []

    def find_clusters(embeddings: Embeddings) -> np.ndarray:
        # scikit-learn takes half a second to import, which `predict` should not wait for.
        from evenvoice.clustering.diagnostics import diagnose

        found = corpus.pseudo_speakers(embeddings)
        clusters.extend(diagnose(embeddings, found).to_dict("records"))
        return found.labels

    plan = _plan(settings, corpus, clips, corpus.embeddings(clips), find_clusters)
    plan.clusters = clusters
    return plan


def draft_plan(settings: SweepSettings, corpus: Corpus) -> Plan:
    """The most that could run, before extraction: stand-ins take the place of embeddings and clusters."""
    clips, embeddings = corpus.clips, None
    if corpus.has_embeddings:
        embeddings = with_vectors(clips, np.random.default_rng(0).normal(size=(len(clips), 2)))
    return _plan(settings, corpus, clips, embeddings, _two_even_clusters, is_draft=True)


def _two_even_clusters(clips: Embeddings) -> np.ndarray:
    """The best that clustering could find in each split. What these cannot support, no clusters can."""
    return pd.Series(clips.ids).groupby(clips.splits).cumcount().to_numpy() % 2


def _plan(
    settings: SweepSettings,
    corpus: Corpus,
    clips: pd.DataFrame,
    embeddings: Embeddings | None,
    find_clusters: Callable[[Embeddings], np.ndarray],
    is_draft: bool = False,
) -> Plan:
    plan = Plan(notes=list(corpus.notes), callbacks=settings.search.callbacks, is_draft=is_draft)
    if settings.emotion and (reason := why_no_emotion(clips, corpus.settings, corpus.targets)):
        plan.notes.append(f"Emotion is left out: {reason}.")
    elif settings.emotion:
        scored = labelled(clips, corpus.targets)
        if unlabelled := int((~clips["split"].isin(RETRIEVAL_SPLITS)).sum()) - len(scored):
            plan.notes.append(f"{unlabelled} clips have no label or no split, and are left out of emotion.")
        for target, gaps in scored[corpus.targets.among(scored.columns).names].isna().sum().items():
            if gaps:
                plan.notes.append(f"{gaps} clips lack {target}, and count for their other labels only.")
        _plan_emotion(plan, settings, corpus, _with_clusters(scored, embeddings, find_clusters))
    if settings.codes:
        try:
            if embeddings is None:
                raise UserError("Set encoder.speaker or data.speaker_embeddings.")
            plan.codes = retrieval_sets(embeddings)
        except UserError as why:
            plan.notes.append(f"Codes are left out. {why}")
        else:
            plan.code_packs = plan_packs(settings.codes, settings.seeds, plan.codes.dimension)
            plan.add("codes", plan.code_packs, plan.codes.fingerprint)
            plan.notes += [f"Left out a code, since {reason}." for reason in settings.codes.left_out()]
    if not plan.trials:
        raise UserError("\n".join(["There is nothing to train.", *plan.notes]))
    return plan


def _plan_emotion(plan: Plan, settings: SweepSettings, corpus: Corpus, clips: pd.DataFrame) -> None:
    section = settings.emotion
    assert section
    data, fingerprint, source = _emotion_data(corpus, clips, section.min_group_clips)
    plan.emotion, plan.clips, targets = data, clips.drop(columns=KEY_COLUMNS), data.targets
    if section.min_group_clips < PAPER_MIN_CLIPS:
        plan.notes.append(
            f"Speakers and other groups are scored from {section.min_group_clips} clips, where the fairness "
            f"paper asks for {PAPER_MIN_CLIPS}. With fewer clips, more of their differences is chance."
        )
    left_out = defaultdict(list)
    for variant in section.variants:
        if variant_named(variant).perturbs and corpus.given_features is not None:
            left_out["data.features has no audio to perturb"].append(variant)
        elif reason := data.why_not(variant, section.min_group_clips, section.calibrate_by):
            left_out[reason].append(variant)
        else:
            plan.variants[variant] = data.groups_for(variant)
    for reason, variants in left_out.items():
        plan.notes.append(f"Left out {', '.join(variants)}: {reason}.")
    for name, groups in data.test.groups.items():
        if groups.left_out:
            plan.note_on(
                name,
                f"Test D by {name} leaves out {groups.left_out} of {groups.left_out + len(groups)} "
                f"groups, which have under {section.min_group_clips} clips (emotion.min_group_clips).",
            )
    if "test" not in data.held_out:
        plan.notes.append("No test clip has a label, so the models have validation figures only.")
    elif voice := voice_column(data.test):
        scored = data.test.scored_groups[voice]
        if undefined := [target.name for target, at in targets.places.items() if len(scored[at.start]) < 2]:
            plan.note_on(
                voice,
                f"Fairness by {voice} is not measured for {', '.join(undefined)}: no two test {voice}s have "
                f"{section.min_group_clips} clips with that label.",
            )
    plan.emotion_packs = section.packs(plan.variants, corpus.layer_sets(), settings.seeds)
    plan.add("emotion", plan.emotion_packs, fingerprint, **source)


def plan_without_choices(trials: Sequence[EmotionTrial], corpus: Corpus, clips: pd.DataFrame) -> Plan:
    """The plan for trials whose settings and epochs were chosen elsewhere."""
    scored = _with_clusters(
        labelled(clips, corpus.targets),
        corpus.embeddings(clips),
        lambda own: corpus.pseudo_speakers(own).labels,
    )
    data, fingerprint, source = _emotion_data(corpus, scored, trials[0].min_group_clips)
    plan = Plan(
        emotion=data, emotion_packs=[[trial] for trial in trials], clips=scored.drop(columns=KEY_COLUMNS)
    )
    plan.add("emotion", plan.emotion_packs, fingerprint, **source)
    return plan


def _with_clusters(
    clips: pd.DataFrame, embeddings: Embeddings | None, find_clusters: Callable[[Embeddings], np.ndarray]
) -> pd.DataFrame:
    """The clips' index has their places among the embeddings."""
    if embeddings is None:
        return clips
    voices = replace(embeddings.take(clips.index.to_numpy()), splits=calibration_sets(clips))
    return clips.assign(cluster=find_clusters(voices).astype(str))


def _emotion_data(
    corpus: Corpus, clips: pd.DataFrame, min_group_clips: int
) -> tuple[EmotionData, str, dict[str, str]]:
    """The data, its fingerprint, and the trials' parameters that say where its features came from."""
    extraction, copies, targets = (
        corpus.extraction,
        corpus.usable_copies(clips),
        corpus.targets.among(clips.columns),
    )
    features: GivenFeatures | StoredFeatures
    if corpus.given_features is not None:
        assert corpus.settings.data.features
        features, table, mixed = corpus.given_features.of(clips), "given", []
        source = {"features": corpus.settings.data.features.name}
    else:
        assert extraction.statistics and extraction.frame_encoder
        keys, table = [*clips["_key"], *copies["_key"]], extraction.statistics.folder.name
        features = StoredFeatures(keys=keys, statistics=extraction.statistics, frames=extraction.frames)
        # Features under `auto` may be of either precision, so trials on them are not those of a named one.
        mixed = ["auto"] * extraction.reads_earlier_tables(keys)
        precision = "+".join([*mixed, extraction.precision])
        source = {"encoder": extraction.frame_encoder.name, "encoder_precision": precision}
    places = dict(zip(clips["_key"], range(len(clips)), strict=True))
    copied = [places[key] for key in copies["_source"]]
    decisive = "_key", "split", *targets.names, *GROUP_COLUMNS, *corpus.groups, TEST_SET
    columns = [name for name in decisive if name in clips]
    fingerprint = digest(
        table,
        columns,
        *(clips[name].to_numpy() for name in columns),
        # Perturbed copies follow from their variant's settings, and must not retrain the other variants.
        *copies["_key"][copies["_is_longer"]],
        *targets.classes.values(),
        *mixed,
    )
    data = emotion_data(
        clips, features.read, min_group_clips, copied, targets, corpus.groups, copies["_is_longer"].to_numpy()
    )
    if extraction.frame_encoder:
        data = replace(data, load_layers=partial(load_top_layers, extraction.frame_encoder))
    return data, fingerprint, source
