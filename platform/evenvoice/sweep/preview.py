"""What a sweep will take, known before anything is extracted."""

from dataclasses import dataclass

from evenvoice.codes.space import plan_packs
from evenvoice.emotion.data import groups_for
from evenvoice.emotion.variants import VOICE
from evenvoice.errors import UserError
from evenvoice.sweep.corpus import Corpus, why_no_emotion
from evenvoice.sweep.extraction import Shard
from evenvoice.sweep.space import Space

# Only for the estimate: the count of code trials does not depend on it.
_USUAL_DIMENSION = 192


@dataclass(frozen=True, kw_only=True)
class Preview:
    emotion_trials: int
    """At most: a variant is left out later if its groups turn out too small."""
    code_trials: int
    clips: int
    clips_to_extract: int
    store_bytes: int
    folder_bytes: int


def preview(space: Space, corpus: Corpus, shards: list[Shard]) -> Preview:
    emotion_sizes: list[int] = []
    code_sizes: list[int] = []
    shape, no_emotion = corpus.extraction.shape, why_no_emotion(corpus.clips, space)
    if space.emotion and shape and not no_emotion:
        columns = {*corpus.clips.columns} - {"cluster", VOICE} | (
            {"cluster"} if corpus.has_embeddings else set()
        )
        variants = {
            variant: groups
            for variant in space.emotion.variants
            if (groups := groups_for(variant, columns)) in {None, *columns}
            and (variant != "calibrated" or corpus.has_embeddings)
        }
        weights_an_input, hidden = (16, 16) if space.needs_frames else (2 * 64, 64)
        predictions = 2 * len(corpus.clips)
        emotion_sizes = [
            len(trial.layers) * shape.width * weights_an_input + predictions + 1500 * hidden
            for pack in space.emotion.packs(variants, space.encoder.layer_sets(shape.depth), space.seeds)
            for trial in pack
        ]
        emotion_sizes += [predictions] * len(space.seeds) * len(space.emotion.adjustments(variants))
    if space.codes and corpus.has_embeddings:
        packs = plan_packs(space.codes, space.seeds, _USUAL_DIMENSION)
        code_sizes = [2 * trial.bits * _USUAL_DIMENSION for pack in packs for trial in pack]
    if not emotion_sizes and not code_sizes:
        no_codes = "there are no speaker embeddings" if space.codes else "the space has no `codes` section"
        no_emotion = no_emotion or "the manifest lacks the groups that emotion.variants need"
        raise UserError(f"There is nothing to train. Emotion: {no_emotion}. Codes: {no_codes}.")
    return Preview(
        emotion_trials=len(emotion_sizes),
        code_trials=len(code_sizes),
        clips=len(corpus.clips) or len(corpus.given_embeddings or ()),
        clips_to_extract=sum(len(shard.clips) for shard in shards),
        store_bytes=corpus.extraction.bytes_needed(shards),
        folder_bytes=4 * sum(emotion_sizes + code_sizes),
    )
