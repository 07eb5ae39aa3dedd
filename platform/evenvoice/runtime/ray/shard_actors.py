"""The actors that search an index's shards. Every shard is in each answer, or there is an error."""

import weakref
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from evenvoice.errors import Outage, UserError
from evenvoice.index.coded import CodedGallery
from evenvoice.index.shard_set import Hits, PlacedShard, Probe, ShardSet
from evenvoice.index.shards import Part
from evenvoice.runtime.ray.placement import Workers, live_nodes

_ATTEMPTS = 4


class ShardSearcher:
    """One actor. It keeps its shards' codes in memory."""

    def __init__(self) -> None:
        self._parts: dict[Path, Part] = {}
        self._shard_set: ShardSet | None = None

    def load(self, shards: list[PlacedShard]) -> list[int]:
        """Returns the places of the shards whose files are not there. It reads each shard only once."""
        earlier = {path: self._parts.get(path) for path in (shard.part.file.path for shard in shards)}
        self._parts, self._shard_set, loaded, missing = {}, None, [], []
        for place, shard in enumerate(shards):
            try:
                if part := earlier[shard.part.file.path]:
                    shard = replace(shard, part=replace(part, first_key=shard.part.first_key))
                else:
                    shard.copy_codes()
            except FileNotFoundError:
                missing.append(place)
            else:
                self._parts[shard.part.file.path] = shard.part
                loaded.append(shard)
        self._shard_set = ShardSet(loaded) if loaded else None
        return missing

    def search(self, tables: np.ndarray, k: int, probe: Probe | None) -> list[Hits]:
        # Ray hands over arrays that are read-only, for which Numba would compile the search again.
        return [self._shard_set.search(tables.copy(), k, probe)] if self._shard_set else []


@dataclass
class _Seat:
    """An actor, and what it holds."""

    actor: Any
    node: str
    gallery: weakref.ref | None = None
    left_over: list[PlacedShard] = field(default_factory=list)
    """Shards that an update has deleted since the index was opened. The caller still has them mapped."""


class ShardActors:
    """An actor for each of the cluster's cores. It reserves none, so an idle index holds up no other job."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._job = workers, _job()
        self._seats: dict[int, _Seat] = {}

    def is_connected(self) -> bool:
        return ray.is_initialized() and _job() == self._job

    def dismiss(self) -> None:
        for number in list(self._seats):
            self._dismiss(number)

    def search(self, gallery: CodedGallery, tables: np.ndarray, k: int, probe: Probe | None) -> Hits:
        # Shards are dealt in turn, so that each actor has a share of the cells that a probe reads first.
        count = min(self._workers.count, len(gallery.shards))
        shares = {number: gallery.placed_shards[number::count] for number in range(count)}
        found: list[Hits] = []
        for attempt in range(1, _ATTEMPTS + 1):
            calls = {
                number: self._ask(number, gallery, share, tables, k, probe)
                for number, share in shares.items()
            }
            for number, (loading, searching) in calls.items():
                try:
                    if loading is not None:
                        self._note_loaded(self._seats[number], gallery, shares[number], ray.get(loading))
                    found += ray.get(searching)
                except ray.exceptions.RayTaskError as error:
                    raise error.cause from None
                except ray.exceptions.RayError as error:
                    self._dismiss(number)
                    if attempt == _ATTEMPTS:
                        raise Outage(
                            f"A worker of the search died {_ATTEMPTS} times, so there is no answer. "
                            f"The nodes may have too little memory for the shards. Ray says: {error}"
                        ) from error
                else:
                    del shares[number]
                    if left_over := self._seats[number].left_over:
                        found.append(ShardSet(left_over).search(tables, k, probe))
        return Hits.best_of(found)

    def _ask(self, number: int, gallery: CodedGallery, share: list[PlacedShard], *request: Any) -> tuple:
        if number not in self._seats:
            self._seats[number] = self._start()
        seat, loading = self._seats[number], None
        if seat.gallery is None or seat.gallery() is not gallery:
            seat.gallery, loading = None, seat.actor.load.remote(share)
        return loading, seat.actor.search.remote(*request)

    def _note_loaded(
        self, seat: _Seat, gallery: CodedGallery, share: list[PlacedShard], missing: list[int]
    ) -> None:
        seat.left_over = [share[place] for place in missing]
        for shard in seat.left_over:
            if shard.part.file.path.exists():
                raise UserError(
                    f"A worker cannot see {shard.part.file.path}. On a cluster, put the index on a shared "
                    "volume, or search it with --no-ray."
                )
        seat.gallery = weakref.ref(gallery)

    def _start(self) -> _Seat:
        while not (cores := {node: has["CPU"] for node, has in live_nodes().items() if has.get("CPU")}):
            self._workers.wait_for_one()
        taken = Counter(seat.node for seat in self._seats.values())
        node = min(cores, key=lambda node: (taken[node] + 1) / cores[node])
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        return _Seat(ray.remote(ShardSearcher).options(num_cpus=0, scheduling_strategy=there).remote(), node)

    def _dismiss(self, number: int) -> None:
        seat = self._seats.pop(number)
        if self.is_connected():
            with suppress(ray.exceptions.RayError):
                ray.kill(seat.actor)


def _job() -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_job_id(), context.get_worker_id()
