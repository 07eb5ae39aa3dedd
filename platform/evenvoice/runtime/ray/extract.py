"""Extraction on Ray Data: a pool of actors, each with its own encoders, takes the shards in turn."""

import logging
import pickle
import socket
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import ray
import ray.data.exceptions

from evenvoice.errors import Outage, UserError, reported, users_frames
from evenvoice.extraction.shards import Extraction, Shard
from evenvoice.progress import progress, say
from evenvoice.runtime import collect_garbage_less_often
from evenvoice.runtime.ray.placement import WaitNotice, Workers, lost_nodes
from evenvoice.runtime.ray.session import quiet_ray_data, rows_of
from evenvoice.store.visibility import appears, exists
from evenvoice.sweep.crashes import CrashCount

_SHARED = "On a cluster, it must be on a volume that all nodes share."
_KEPT = "The finished shards are kept."
_LOST_SHARDS_A_WORKER = 4
_DEATHS = (
    ray.exceptions.RayActorError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
)
# Older Rays set no limit on a dataset that makes no progress.
_STALLED = getattr(ray.data.exceptions, "ExecutionTimeoutError", TimeoutError)


class _Extractor:
    """An actor that writes shards. If `careful`, it decodes in another process, which a crash may end."""

    def __init__(self, extraction: Extraction, gpus: int, careful: bool) -> None:
        collect_garbage_less_often()
        self._writer = self._fault = None
        try:
            # Imported here, in the worker, to spare the driver the seconds that torch and transformers take.
            from evenvoice.extraction.decoder import IsolatedDecoder
            from evenvoice.extraction.shard_writer import ShardWriter
            from evenvoice.hardware import worker_device

            for encoder in extraction.checkpoints:
                if Path(encoder.name).is_absolute() and not exists(Path(encoder.name)):
                    raise UserError(f"A worker cannot see the model {encoder.name}. {_SHARED}")
            self._writer = ShardWriter(
                extraction, worker_device(gpus), IsolatedDecoder() if careful else None
            )
        except Exception as error:
            self._fault = _portable(error)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list]:
        """Errors are returned, so that whatever Ray Data reports is a death or a fault of Ray's."""
        outcome: list[Path] | Exception | None
        try:
            outcome = self._writer.write(pickle.loads(batch["shard"][0])) if self._writer else self._fault
        except Exception as error:
            outcome = _portable(error)
        return {"number": [batch["number"][0]], "outcome": [pickle.dumps(outcome)]}


def _portable(error: Exception) -> Exception:
    if isinstance(error, UserError | OSError):
        return reported(error, f"Extraction stopped: {error}")
    if isinstance(error, MemoryError):
        return Outage(f"Extraction stopped: a worker on {socket.gethostname()} ran out of memory.")
    kind = UserError if users_frames(error) else RuntimeError
    return kind(f"Extraction failed on {socket.gethostname()}:\n{traceback.format_exc()}")


def extract_shards(extraction: Extraction, shards: list[Shard], workers: Workers) -> None:
    """Write the shards to the store. Those that are lost with a worker are taken up in a further pass."""
    quiet_ray_data()
    left, deaths, careful = dict(enumerate(shards)), CrashCount(), False
    with progress("Extracting clips", sum(len(shard.clips) for shard in shards)) as show:
        done = 0
        while left:
            workers.wait_for_one()
            count, lost_before = len(left), lost_nodes()
            with _ray_errors() as errors:
                for number in _written(extraction, dict(left), workers, careful):
                    show(done := done + len(left.pop(number).clips))
            if not left:
                return
            newly_lost = lost_nodes() - lost_before
            deaths = deaths if len(left) == count else CrashCount()
            deaths.nodes.append(next(iter(newly_lost), None))
            # A pass's later errors follow from its first.
            cause = f"{type(errors[0]).__name__}: {errors[0]}" if errors else "Ray's logs give the cause."
            if errors and not isinstance(errors[0], _DEATHS):
                if deaths.are_too_many(lost_nodes()):
                    raise Outage(f"Extraction stopped on an error in Ray. {_KEPT}\n{cause}")
                say(f"Ray gave {type(errors[0]).__name__}. Extracting the {len(left)} shards that are left")
                continue
            if deaths.are_too_many(lost_nodes()):
                longest = max(
                    (one for shard in left.values() for one in shard.clips), key=lambda one: one.bytes
                )
                raise Outage(
                    f"Extraction stopped: its workers keep dying. The longest clip left is {longest.path}. "
                    f"{_KEPT}\n{cause}"
                )
            # Neither a clip nor a lost node explains this death, so memory may.
            if careful and not newly_lost and not workers.gpus_each:
                workers = replace(workers, count=max(workers.count // 2, 1))
            careful = True
            say(f"A worker died. Extracting the {len(left)} shards that are left")


class _ErrorCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.errors: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and isinstance(error := record.exc_info[1], ray.exceptions.RayError):
            self.errors.append(error)


@contextmanager
def _ray_errors() -> Iterator[list[BaseException]]:
    """Collects the error that ends a pass, and those that Ray Data goes on from, which it only logs."""
    collector, log = _ErrorCollector(), logging.getLogger("ray.data")
    handlers, level = log.handlers, log.level
    log.handlers = [collector]
    log.setLevel(logging.ERROR)
    try:
        yield collector.errors
    except (ray.exceptions.RayError, _STALLED) as error:
        collector.errors.append(error)
    finally:
        log.setLevel(level)
        log.handlers = handlers


def _written(
    extraction: Extraction, shards: dict[int, Shard], workers: Workers, careful: bool
) -> Iterator[int]:
    """Run one pass, and yield the number of each shard that reaches the store."""
    size = min(workers.count, len(shards))
    pool = ray.data.ActorPoolStrategy(
        size=size, max_tasks_in_flight_per_actor=2, enable_true_multi_threading=True
    )
    # The actors read the audio themselves: a read stage would starve behind a pool that holds every core.
    items = ray.data.from_items(
        [{"number": number, "shard": pickle.dumps(shard)} for number, shard in shards.items()],
        override_num_blocks=len(shards),
    )
    items.context.max_errored_blocks = _LOST_SHARDS_A_WORKER * size
    items.context.max_consecutive_actor_init_deaths = size
    # Ray Data would otherwise ask the autoscaler for nodes that the pool cannot use.
    items.context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        cpu=size, gpu=size * workers.gpus_each
    )
    # Ray would restart an actor, and give it the shard that crashed it, for ever.
    # `max_restarts` is deprecated with no successor, and older Rays lack that of `max_concurrency`.
    with warnings.catch_warnings(action="ignore"):
        written = items.map_batches(
            _Extractor,
            batch_size=1,
            compute=pool,
            fn_constructor_args=(extraction, workers.gpus_each, careful),
            num_cpus=1,
            num_gpus=workers.gpus_each,
            max_restarts=0,
            max_concurrency=2,
        )
    with WaitNotice(workers).while_no_node_is_up():
        for row in rows_of(written):
            if isinstance(outcome := pickle.loads(row["outcome"]), Exception):
                raise outcome
            if not all(map(appears, outcome)):
                raise UserError(f"A worker wrote to another {extraction.store} (store.path). {_SHARED}")
            yield row["number"]
