"""From a search space and an extracted corpus to the trials that the data can support."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from evenvoice.clustering.diagnostics import diagnose
from evenvoice.codes.protocol import RetrievalSets, retrieval_sets
from evenvoice.codes.space import CodeTrial, plan_packs
from evenvoice.emotion.data import GROUP_COLUMNS, EmotionData, emotion_data, groups_for
from evenvoice.emotion.scoring import score
from evenvoice.emotion.space import EmotionTrial
from evenvoice.errors import UserError
from evenvoice.store.digests import digest
from evenvoice.store.embeddings import Embeddings
from evenvoice.store.features import StoredFeatures
from evenvoice.sweep.clusters import stored_pseudo_speakers
from evenvoice.sweep.corpus import Corpus, labelled, why_no_emotion
from evenvoice.sweep.folder import Kind, Trial
from evenvoice.sweep.space import Space

Settings = EmotionTrial | CodeTrial


@dataclass
class Plan:
    emotion: EmotionData | None = None
    variants: dict[str, str | None] = field(default_factory=dict)
    """The variants that the data supports, each with its groups."""
    emotion_packs: list[list[EmotionTrial]] = field(default_factory=list)
    clips: pd.DataFrame | None = None
    """The clips of `emotion`."""
    codes: RetrievalSets | None = None
    code_packs: list[list[CodeTrial]] = field(default_factory=list)
    trials: dict[Settings, Trial] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    clusters: list[dict[str, Any]] = field(default_factory=list)

    def add(self, kind: Kind, packs: Sequence[Sequence[Settings]], fingerprint: str, **names: str) -> None:
        for settings in (settings for pack in packs for settings in pack):
            key = digest(kind, settings.params(), fingerprint)[:16]
            params = settings.params() | names
            self.trials[settings] = Trial(key=key, kind=kind, params=params, data_fingerprint=fingerprint)

    def label_scores(self) -> dict[str, float]:
        """The discrimination of the labels themselves, which a perfect model would score."""
        if not self.emotion:
            return {}
        scores = score(self.emotion.test.labels, self.emotion.test, "test", self.emotion.targets)
        return {
            key: value for key, value in scores.items() if "discrimination" in key and "residual" not in key
        }


def plan_sweep(space: Space, corpus: Corpus, clips: pd.DataFrame) -> Plan:
    plan, embeddings = Plan(), corpus.embeddings(clips)
    if space.emotion:
        if reason := why_no_emotion(clips, space):
            plan.notes.append(f"Emotion is left out: {reason}.")
        else:
            _plan_emotion(plan, space, corpus, clips, embeddings)
    if space.codes:
        try:
            if embeddings is None:
                raise UserError("Set encoder.speaker or data.speaker_embeddings.")
            plan.codes = retrieval_sets(embeddings)
        except UserError as reason:
            plan.notes.append(f"Codes are left out. {reason}")
        else:
            plan.code_packs = plan_packs(space.codes, space.seeds, plan.codes.dimension)
            plan.add("codes", plan.code_packs, plan.codes.fingerprint)
    if not plan.trials:
        raise UserError("\n".join(["There is nothing to train.", *plan.notes]))
    return plan


def _plan_emotion(
    plan: Plan, space: Space, corpus: Corpus, all_clips: pd.DataFrame, embeddings: Embeddings | None
) -> None:
    section, extraction, clips = space.emotion, corpus.extraction, labelled(all_clips)
    assert section and extraction.statistics and extraction.shape and extraction.frame_encoder
    if unlabelled := int(all_clips["split"].isin(["train", "valid", "test", None]).sum()) - len(clips):
        plan.notes.append(f"{unlabelled} clips lack a label or a split, and are left out of emotion.")
    if embeddings is not None:
        embeddings = embeddings.take(clips.index.to_numpy())
        found = stored_pseudo_speakers(embeddings, space.clustering, space.store.path)
        plan.clusters = diagnose(embeddings, found).to_dict("records")
        clips = clips.rename(columns={"cluster": "manifest_cluster"}).assign(cluster=found.labels.astype(str))
    features = StoredFeatures(
        keys=clips["_key"].tolist(), statistics=extraction.statistics, frames=extraction.frames
    )
    plan.emotion = data = emotion_data(clips, features.read, section.min_group_clips)
    plan.clips = clips.drop(columns=["_key", "_bytes", "_problem"])

    left_out = defaultdict(list)
    for variant in section.variants:
        if reason := data.why_not(variant, section.min_group_clips):
            left_out[reason].append(variant)
        else:
            plan.variants[variant] = groups_for(variant, data.train.groups)
    plan.notes += [f"Left out {', '.join(variants)}: {reason}." for reason, variants in left_out.items()]
    for name, groups in data.test.groups.items():
        if groups.left_out:
            plan.notes.append(
                f"Test D by {name} leaves out {groups.left_out} of {groups.left_out + len(groups)} "
                f"groups, which have under {section.min_group_clips} clips (emotion.min_group_clips)."
            )
    plan.emotion_packs = section.packs(
        plan.variants, space.encoder.layer_sets(extraction.shape.depth), space.seeds
    )
    columns = [name for name in ("_key", "split", *data.targets, *GROUP_COLUMNS) if name in clips]
    fingerprint = digest(
        extraction.statistics.folder.name, columns, *(clips[name].to_numpy() for name in columns)
    )
    plan.add("emotion", plan.emotion_packs, fingerprint, encoder=extraction.frame_encoder.name)
