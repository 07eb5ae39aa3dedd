"""Loading a transformers model, with every weight accounted for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoFeatureExtractor, AutoModel, AutoModelForSpeechSeq2Seq
from transformers.utils import logging

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError, reported

TRAINING_ONLY_WEIGHTS = ("masked_spec_embed", "objective.weight")


def load_preprocessor(checkpoint: Checkpoint) -> Any:
    options = _trust(checkpoint)
    if (rate := checkpoint.preprocessor().get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise UserError(f"{checkpoint.name} takes {rate} Hz audio. Name a model for {SAMPLE_RATE} Hz.")
    with _loading(checkpoint):
        return AutoFeatureExtractor.from_pretrained(checkpoint.folder(), **options)


def load_audio_encoder(checkpoint: Checkpoint, **options: Any) -> Any:
    """The part of a model that takes the audio, without a task's head or a decoder."""

    def encoder(model: Any) -> Any:
        return model.get_encoder() if model.config.is_encoder_decoder else model.get_encoder("audio")

    # `AutoModel` lacks these two, or their layers that take the audio.
    needs_task = checkpoint.config()["model_type"] in ("speecht5", "speech-encoder-decoder")
    return load_pretrained(
        AutoModelForSpeechSeq2Seq if needs_task else AutoModel, checkpoint, encoder, **options
    )


def load_pretrained(
    model_class: Any, checkpoint: Checkpoint, part: Callable[[Any], Any] | None = None, **options: Any
) -> Any:
    """The model or its part, in fp32 on the CPU. Where transformers would make up weights, this refuses."""
    options |= _trust(checkpoint)
    with _loading(checkpoint):
        model, report = model_class.from_pretrained(
            checkpoint.folder(),
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
    used = part(model) if part else model
    prefix = next((f"{name}." for name, module in model.named_modules() if name and module is used), "")
    unusable = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    unusable = sorted(
        key for key in unusable if key.startswith(prefix) and not key.endswith(TRAINING_ONLY_WEIGHTS)
    )
    if unusable:
        raise UserError(
            f"{len(unusable)} weights of {checkpoint.name} are missing or do not fit its config.json, "
            f"such as {unusable[0]}. Save or download it again."
        )
    return used.requires_grad_(False)


def _trust(checkpoint: Checkpoint) -> dict[str, Any]:
    if (needs_code := checkpoint.needs_own_code()) and not checkpoint.is_trusted:
        raise UserError(
            f"{checkpoint.name} needs code from its own repository. "
            "If you have read that code and trust it, set encoder.trust_remote_code=true."
        )
    return {"trust_remote_code": needs_code}


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    """Hides the report, which lists every unused task head as if it were a problem."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each file format fails in its own way.
        raise reported(
            error, f"Cannot load {checkpoint.name}: {error}\nSave or download it again."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
