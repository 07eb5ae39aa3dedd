"""Loading a transformers model, with every weight accounted for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers.utils import logging

from evenvoice.corpora.rate import SAMPLE_RATE
from evenvoice.encoders.checkpoints import Checkpoint
from evenvoice.errors import UserError

TRAINING_ONLY_WEIGHTS = ("masked_spec_embed", "objective.weight")


def load_pretrained(model_class: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """The model in fp32 on the CPU. Where transformers would make up missing weights, this refuses."""
    folder = checkpoint.folder()
    if (rate := checkpoint.preprocessor().get("sampling_rate", SAMPLE_RATE)) != SAMPLE_RATE:
        raise UserError(f"{checkpoint.name} takes {rate} Hz audio. Name a model for {SAMPLE_RATE} Hz.")
    try:
        with _no_load_report():
            model, report = model_class.from_pretrained(
                folder,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                trust_remote_code=False,
                **options,
            )
    except Exception as error:  # Each file format fails in its own way.
        raise UserError(f"Cannot load {checkpoint.name}: {error}\nSave or download it again.") from error
    unusable = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    if unusable := sorted(key for key in unusable if not key.endswith(TRAINING_ONLY_WEIGHTS)):
        raise UserError(
            f"{len(unusable)} weights of {checkpoint.name} are missing or do not fit its config.json, "
            f"such as {unusable[0]}. Save or download it again."
        )
    return model.requires_grad_(False)


@contextmanager
def _no_load_report() -> Iterator[None]:
    """The report lists every unused task head as if it were a problem."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
