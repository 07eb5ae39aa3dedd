"""Searching an index with embeddings."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import Literal, get_args

import numpy as np

from evenvoice.errors import UserError
from evenvoice.index.coded import CodedGallery
from evenvoice.index.contents import Contents
from evenvoice.index.kernels import LENGTH_UNIT
from evenvoice.index.shard_set import Hits, Probe
from evenvoice.index.small import SmallGallery
from evenvoice.index.workers import Workers
from evenvoice.store.vectors import unit_embeddings
from evenvoice.threads import one_thread_if_small

Mode = Literal["auto", "scan", "probe", "tree"]
_MODES = get_args(Mode)

PROBE_FROM = 50_000
"""Below this many entries, `auto` scans."""
EFFORT = 0.5
SHORTLIST = 64

_STOPPING_RISK = 0.005
"""A probe ends at a hit that only this share of strangers would get from the whole gallery."""
_GIVING_UP_RISK = 0.12
"""At the least effort, the chance that a check gives up a row which would just have been a hit."""
_ROUNDS = 1 / 64, 1 / 8, 1
"""The shares of its effort at which a probe's workers are asked whether one of them has found enough."""
_QUERY_BLOCK = 256
_RESCORED_ROWS = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Searcher:
    """An index as it was when opened. Threads may share it."""

    contents: Contents
    workers: Workers | None = None
    """These search the shards. Without them, this process does."""
    _thresholds: dict[float, float] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.contents.gallery)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self}>"

    def __str__(self) -> str:
        entries = f"{len(self)} {'speakers' if self.contents.kind == 'speakers' else 'clips'}"
        if isinstance(self.contents.gallery, SmallGallery):
            return f"{entries} as whole vectors"
        return f"{entries} at {self.contents.recipe.bits} bits"

    def names(self, rows: np.ndarray) -> np.ndarray:
        """The speakers of these rows, or in a pool their clips. Row −1 has empty text."""
        rows = np.asarray(rows)
        found = self.contents.gallery.names(rows[rows >= 0]).as_text()
        names = np.zeros(rows.shape, found.dtype)
        names[rows >= 0] = found
        return names

    def search(
        self,
        embeddings: np.ndarray,
        k: int = 5,
        *,
        mode: Mode = "auto",
        effort: float = EFFORT,
        false_alarms: float | None = None,
    ) -> Hits:
        """The `k` best entries, or all if there are fewer, for one embedding or a matrix of them.

        `effort` is the largest share of the gallery that a probe reads. With `false_alarms`, a hit is dropped
        unless at most that share of strangers would score as high against anyone.
        """
        return self.search_means(unit_embeddings(embeddings), k, mode, effort, false_alarms)

    def search_means(
        self,
        means: np.ndarray,
        k: int,
        mode: Mode,
        effort: float = EFFORT,
        false_alarms: float | None = None,
        rescoring: bool = True,
    ) -> Hits:
        """As `search`, for means of unit embeddings, which are not scaled again."""
        self.contents.gallery.whitener.require_dimension(means.shape[1], "The queries")
        self.check_options(k, mode, effort)
        k, threshold = min(k, len(self)), None if false_alarms is None else self.threshold(false_alarms)
        if mode == "auto":
            mode = "probe" if len(self) >= PROBE_FROM else "scan"
        hits = Hits(np.empty((len(means), k), np.int64), np.empty((len(means), k), np.float32))
        with one_thread_if_small(len(means)):
            for start in range(0, len(means) if k else 0, _QUERY_BLOCK):
                block = slice(start, start + _QUERY_BLOCK)
                hits.rows[block], hits.scores[block] = self._search(means[block], k, mode, effort, rescoring)
        if threshold is not None:
            hits.rows[hits.scores <= threshold] = -1
        hits.scores[hits.rows < 0] = np.nan
        return hits

    def threshold(self, false_alarms: float) -> float:
        """The score that a hit must exceed, for at most this share of strangers to get one."""
        stand_ins = not self.contents.calibrated
        if stand_ins and self.contents.kind == "pool":
            raise UserError(
                "A pool's own clips cannot stand in for strangers, since they meet their speakers' others. "
                "Run `evenvoice index calibrate` with clips of people who are not in the pool."
            )
        if false_alarms not in self._thresholds:
            self._thresholds[false_alarms] = self.contents.strangers.threshold(
                false_alarms, len(self), stand_ins
            )
        return self._thresholds[false_alarms]

    def check_options(self, k: int, mode: str, effort: float) -> None:
        if k < 1:
            raise UserError(f"k is {k}. Ask for at least one hit.")
        if mode not in _MODES:
            raise UserError(f"There is no search mode {mode!r}. Choose from: {', '.join(_MODES)}.")
        if not 0 < effort <= 1:
            raise UserError(f"The effort is {effort}. Give a share of the gallery, above 0 and up to 1.")
        if mode == "tree" and isinstance(self.contents.gallery, SmallGallery):
            raise UserError(
                "The tree walks codes, and this index is small enough to keep whole vectors. Leave out "
                "--mode, or build it with both --bits and --train to have codes from the start."
            )

    def _search(self, means: np.ndarray, k: int, mode: Mode, effort: float, rescoring: bool) -> Hits:
        gallery = self.contents.gallery
        queries = gallery.whitener.queries(means)
        if isinstance(gallery, SmallGallery):
            return gallery.search(queries, k)
        rescoring &= gallery.whitener.keeps_vectors
        listed = min(k + SHORTLIST * rescoring, len(self))
        if mode == "tree":
            hits = _walk(gallery, means, queries, listed)
        else:
            # One speaker is sought among speakers, but many clips in a pool.
            wanted = k if self.contents.kind == "pool" else 1
            probe = None
            if mode == "probe":
                probe = Probe(gallery.prefix_stages, float(effort), _margin(effort), self._bar, wanted)
            hits = self._search_shards(gallery, gallery.whitener.code.tables(queries), listed, probe)
        return _rescored(gallery, queries, hits.rows, k) if rescoring else hits

    def _search_shards(self, gallery: CodedGallery, tables: np.ndarray, k: int, probe: Probe | None) -> Hits:
        if self.workers is None:
            return gallery.shard_set.search(tables, k, probe)
        if probe is None:
            return self.workers.search(gallery, tables, k, None)
        # Only the worker that holds a match knows that it may stop, so the others go on in rounds.
        hits = Hits(np.empty((len(tables), k), np.int64), np.empty((len(tables), k), np.float32))
        open_queries = np.arange(len(tables))
        for share in _ROUNDS:
            found = self.workers.search(
                gallery, tables[open_queries], k, probe._replace(effort=share * probe.effort)
            )
            hits.rows[open_queries], hits.scores[open_queries] = found
            if not len(open_queries := open_queries[found.scores[:, probe.wanted - 1] <= probe.bar]):
                break
        return hits

    @cached_property
    def _bar(self) -> float:
        return self.contents.strangers.bar(_STOPPING_RISK, len(self))


def _margin(effort: float) -> float:
    """A probe that leaves out more blocks also gives them up sooner, so that the two lose about alike."""
    risk = _GIVING_UP_RISK * (1 - effort) ** 5
    return -NormalDist().inv_cdf(risk) if risk else np.inf


def _walk(gallery: CodedGallery, means: np.ndarray, queries: np.ndarray, k: int) -> Hits:
    prints = gallery.whitener.voiceprints(means)
    scores = (queries * gallery.whitener.code.decode(prints.codes)).sum(axis=1) / (
        prints.lengths * LENGTH_UNIT
    )
    return Hits(gallery.rows_with_codes(prints.codes, k), scores[:, None].repeat(k, axis=1))


def _rescored(gallery: CodedGallery, queries: np.ndarray, rows: np.ndarray, k: int) -> Hits:
    scores = np.empty(rows.shape, np.float32)
    step = max(_RESCORED_ROWS // rows.shape[1], 1)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        vectors = gallery.kept_vectors(rows[block].clip(0).ravel()).reshape(*rows[block].shape, -1)
        scores[block] = [found @ query for found, query in zip(vectors, queries[block], strict=True)]
    best = np.argsort(np.where(rows < 0, np.inf, -scores), axis=1, kind="stable")[:, :k]
    return Hits(np.take_along_axis(rows, best, axis=1), np.take_along_axis(scores, best, axis=1))
