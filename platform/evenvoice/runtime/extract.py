"""Extraction on Ray Data: a pool of actors, each with its own encoders, takes the shards in turn."""

import pickle
import warnings

import numpy as np
import ray

from evenvoice.errors import UserError
from evenvoice.progress import progress
from evenvoice.runtime.session import Workers, quiet_ray_data
from evenvoice.sweep.extraction import Extraction, Shard


class _Extractor:
    def __init__(self, extraction: Extraction, device: str) -> None:
        # Imported here, in the worker, to spare the driver the seconds that torch and transformers take.
        import torch

        from evenvoice.sweep.shard_writer import ShardWriter

        self._writer = ShardWriter(extraction, torch.device(device))

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list]:
        shard, error = pickle.loads(batch["shard"][0]), ""
        try:
            self._writer.write(shard)
        except (UserError, OSError) as failure:
            error = str(failure)
        return {"clips": [len(shard.clips)], "error": [error]}


def extract_shards(extraction: Extraction, shards: list[Shard], workers: Workers) -> None:
    quiet_ray_data()
    pool = ray.data.ActorPoolStrategy(
        size=min(workers.count, len(shards)),
        max_concurrent_calls_per_actor=2,
        max_tasks_in_flight_per_actor=2,
        enable_true_multi_threading=True,
    )
    # The actors read the audio themselves: a read stage would starve behind a pool that holds every core.
    items = ray.data.from_items(
        [{"shard": pickle.dumps(shard)} for shard in shards], override_num_blocks=len(shards)
    )
    # Without a limit, a crashing shard is retried for ever. The argument is deprecated, with no successor.
    with warnings.catch_warnings(action="ignore"):
        written = items.map_batches(
            _Extractor,
            batch_size=1,
            compute=pool,
            fn_constructor_args=(extraction, workers.device),
            num_cpus=1,
            num_gpus=workers.gpus_each,
            max_task_retries=2,
        )
    with progress("Extracting clips", sum(len(shard.clips) for shard in shards)) as show:
        done = 0
        for row in written.iter_rows():
            if row["error"]:
                raise UserError(f"Extraction stopped: {row['error']}")
            show(done := done + row["clips"])
