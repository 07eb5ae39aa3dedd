"""A speaker index on Ray: Ray Data runs the tasks that write shards, and actors search them."""

import pickle
import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import ray

from evenvoice.errors import UserError
from evenvoice.index.coded import CodedGallery
from evenvoice.index.shard_set import Hits, Probe
from evenvoice.runtime.ray.session import quiet_ray_data, ray_session, rows_of
from evenvoice.runtime.ray.shard_actors import ShardActors
from evenvoice.runtime.settings import RaySettings

_in_use: weakref.WeakValueDictionary[str, "RayWorkers"] = weakref.WeakValueDictionary()
_turn = threading.Lock()


def shared_workers() -> "RayWorkers":
    """One set for all of a process's indexes, so that an index's next version finds its shards loaded."""
    with _turn:
        return _in_use.setdefault("workers", RayWorkers())


class RayWorkers:
    """Joins the cluster that RAY_ADDRESS names, or starts a private Ray, when there first is work.

    It leaves Ray when it is no longer referred to.
    """

    def __init__(self) -> None:
        self._session, self._turn = ExitStack(), threading.Lock()
        self._actors: ShardActors | None = None
        weakref.finalize(self, self._session.close)

    def run[Result](self, tasks: Iterable[Callable[[], Result]], scratch: Path) -> Iterator[Result]:
        # Tasks travel as files. All of them together would not fit this process's memory.
        items = []
        for task in tasks:
            (path := scratch / f"task-{uuid.uuid4().hex}").write_bytes(pickle.dumps(task))
            items.append({"path": str(path)})
        if not items:
            return
        with self._turn:
            self._connect()
        quiet_ray_data()
        dataset = ray.data.from_items(items, override_num_blocks=len(items))
        # Without a limit, a crashing task is retried for ever. The argument is deprecated, with no successor.
        with warnings.catch_warnings(action="ignore"):
            outcomes = dataset.map_batches(_run_task, batch_size=1, max_retries=2)
        failure = None
        # An error does not end the loop, since tasks that ran on would write into a folder that is unlocked.
        for row in rows_of(outcomes):
            if not isinstance(outcome := pickle.loads(row["outcome"]), Exception):
                yield outcome
            elif failure is None:
                failure = outcome
                for item in items:
                    Path(item["path"]).unlink()
        if failure:
            raise failure

    def search(self, gallery: CodedGallery, tables: np.ndarray, k: int, probe: Probe | None) -> Hits:
        with self._turn:
            return self._connect().search(gallery, tables, k, probe)

    def close(self) -> None:
        with self._turn:
            self._session.close()
            self._actors = None

    def _connect(self) -> ShardActors:
        # The caller may have shut down a Ray of their own since the last search.
        if self._actors is None or not self._actors.is_connected():
            self._session.close()
            workers = self._session.enter_context(ray_session(RaySettings(gpus=0)))
            self._actors = ShardActors(workers)
            self._session.callback(self._actors.dismiss)
        return self._actors


def _run_task(batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
    try:
        outcome = pickle.loads(Path(batch["path"][0]).read_bytes())()
    except FileNotFoundError as error:
        outcome = UserError(
            f"A worker cannot see {error.filename}. On a cluster, put the index and the embeddings on a "
            "shared volume."
        )
    except (UserError, OSError) as error:
        outcome = error
    return {"outcome": [pickle.dumps(outcome)]}
