"""What an index asks of a cluster. `runtime/ray/index_workers.py` provides it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from evenvoice.index.coded import CodedGallery
from evenvoice.index.shard_set import Hits, Probe


class Workers(Protocol):
    def run[Result](self, tasks: Iterable[Callable[[], Result]], scratch: Path) -> Iterator[Result]:
        """The tasks' results, in any order. A task may run twice. `scratch` is on the shared volume."""

    def search(self, gallery: CodedGallery, tables: np.ndarray, k: int, probe: Probe | None) -> Hits:
        """As `ShardSet.search` over all the gallery's shards."""
