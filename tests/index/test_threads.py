"""Small jobs leave no threads to spin, and a user's own settings hold."""

import os
import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from evenvoice import speaker_index, threads
from evenvoice.clustering import graph
from evenvoice.clustering.pseudo_speakers import ClusterSettings, find_pseudo_speakers
from evenvoice.codes.frontend import Frontend
from evenvoice.index import updates
from evenvoice.store.embeddings import Embeddings

BLAS = ThreadpoolController().select(user_api="blas")
WAITS = "OPENBLAS_THREAD_TIMEOUT", "GOMP_SPINCOUNT", "OMP_WAIT_POLICY"


def blas_threads():
    return min(library["num_threads"] for library in BLAS.info())


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    for name in threads.USER_SETTINGS:
        monkeypatch.delenv(name, raising=False)
    with BLAS.limit(limits=2):
        yield


@pytest.fixture
def clips():
    return Embeddings(np.arange(60), np.random.default_rng(0).normal(size=(60, 8)), np.arange(60) // 10)


@pytest.fixture
def threads_in(monkeypatch):
    """Gives the set of thread counts that a function has run with."""

    def watch(owner, name):
        seen, function = set(), getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: seen.add(blas_threads()) or function(*arguments))
        return seen

    return watch


def test_a_small_index_is_built_and_searched_on_one_thread(clips, threads_in, tmp_path, monkeypatch):
    monkeypatch.setattr(updates, "CODE_FROM", 6)
    queries, entries = threads_in(Frontend, "queries"), threads_in(Frontend, "entries")
    speaker_index.build(tmp_path / "index", clips, bits=8).search(clips.vectors)
    assert queries == entries == {1}
    assert blas_threads() == 2


def test_few_clips_are_clustered_on_one_thread(clips, threads_in):
    seen = threads_in(graph, "whiten_within")
    find_pseudo_speakers(clips, ClusterSettings())
    assert seen == {1}


def test_a_large_job_keeps_its_threads():
    with threads.one_thread_if_small(threads.SMALL_UP_TO_ROWS + 1):
        assert blas_threads() == 2


@pytest.mark.parametrize("name", threads.USER_SETTINGS)
def test_a_users_number_of_threads_holds(monkeypatch, name):
    monkeypatch.setenv(name, "2")
    with threads.one_thread_if_small(100):
        assert blas_threads() == 2


def test_the_threads_return_when_the_last_of_overlapping_jobs_ends():
    first, second = threads.one_thread_if_small(100), threads.one_thread_if_small(100)
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert blas_threads() == 1
    assert blas_threads() == 2


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "19 10000 None"),
        ({"OMP_WAIT_POLICY": "active"}, "19 None active"),
        ({"OPENBLAS_THREAD_TIMEOUT": "28", "GOMP_SPINCOUNT": "5"}, "28 5 None"),
    ],
)
def test_idle_threads_soon_sleep_unless_the_user_says_otherwise(given, expected):
    code = f"import os, sys, evenvoice; print(*map(os.getenv, {WAITS}), 'numpy' in sys.modules)"
    others = {name: value for name, value in os.environ.items() if name not in WAITS}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=others | given, text=True)
        == f"{expected} False\n"
    )
