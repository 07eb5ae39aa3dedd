"""Every use of Ray's private parts. Each keeps a promise of the manual that no public interface can keep.

tests/runtime/test_oldest_versions.py tries them on the oldest Ray that pyproject.toml allows.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple
from unittest import mock

import psutil
from ray._private import ray_constants, services, utils, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._raylet import AuthenticationMode, Config, get_authentication_mode  # type: ignore[attr-defined]
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from evenvoice.runtime.ray.environment import variables_set


def held_to_loopback() -> AbstractContextManager:
    """Keep a Ray that this process starts from listening on the machine's public address.

    Ray has a variable for this, but reads it only on import, and the caller may have imported Ray already.
    """
    return mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


@contextmanager
def token_required() -> Iterator[None]:
    """Turn token authentication on, as newer Rays do by themselves, unless the user has chosen a mode."""
    if "RAY_AUTH_MODE" in os.environ or get_authentication_mode() == AuthenticationMode.TOKEN:
        yield
        return
    try:
        with variables_set({"RAY_AUTH_MODE": "token"}):
            Config.initialize("")  # Reads the environment again.
            yield
    finally:
        Config.initialize("")


def create_token() -> None:
    """Write `~/.ray/auth_token` if it is needed and missing."""
    ensure_token_if_auth_enabled()


@contextmanager
def own_sigterm_handler_kept() -> Iterator[None]:
    """Keep `ray.init` from setting its handler, which would end Ray before the driver has cleaned up."""
    if not callable(handler := signal.getsignal(signal.SIGTERM)):
        yield
        return
    with mock.patch.object(utils, "set_sigterm_handler", lambda _: None):
        yield
    # Ray's C++ part has set a handler too, which prints a stack. Only the main thread can replace it.
    with suppress(ValueError):
        signal.signal(signal.SIGTERM, handler)


def notices_kept_off_standard_output() -> AbstractContextManager:
    """Send the cluster's notices to standard error. Ray prints them among a command's results, such as JSON.

    The notice of requests that no node can meet is dropped: `addable` makes such requests on purpose.
    """
    show = worker.print_to_stdstream

    def on_standard_error(notice: dict[str, Any], ignore_prefix: bool) -> None:
        if not any("infeasible resource requests" in line for line in notice["lines"]):
            show(notice | {"is_err": True}, ignore_prefix)

    return mock.patch.object(worker, "print_to_stdstream", on_standard_error)


def ray_shielded_from_sigterm() -> AbstractContextManager:
    """Block SIGTERM in the processes that Ray starts within the block.

    `timeout` and Slurm signal every process of a job, and a driver that outlives its Ray hangs or is ended.
    """
    # Elsewhere, SIGTERM is how Ray ends its processes after the driver was killed.
    if sys.platform != "linux":
        return nullcontext()
    return mock.patch.object(services, "ConsolePopen", _ShieldedProcess)


class _ShieldedProcess(subprocess.Popen):
    """A process that has SIGTERM blocked, as have those that it starts."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        try:
            super().__init__(*arguments, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def terminate(self) -> None:
        """Kill it and all that it started. A private Ray has nothing to save."""
        started = psutil.Process(self.pid).children(recursive=True)
        self.kill()
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class AutoscalerStatus(NamedTuple):
    """The placement groups that wait for room, by their ids, and the autoscaler's last answer about them."""

    version: int
    """Rises with each new state of the cluster."""
    waiting: dict[str, float]
    """How much of the resource each group needs."""
    answered_version: int
    refused: set[str]
    """The groups for which the autoscaler can add no node. Ray's own status call leaves these out."""


def has_autoscaler() -> bool:
    """Whether the cluster has version 2 of the autoscaler. Version 1 does not say what it refuses."""
    return is_autoscaler_v2(fetch_from_server=True)


def autoscaler_status(resource: str) -> AutoscalerStatus:
    reply = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
    cluster, answer = reply.cluster_resource_state, reply.autoscaling_state
    waiting = {
        _group_id(group): sum(request.resources_bundle.get(resource, 0) for request in group.requests)
        for group in cluster.pending_gang_resource_requests
    }
    return AutoscalerStatus(
        cluster.cluster_resource_state_version,
        waiting,
        answer.last_seen_cluster_resource_state_version,
        set(map(_group_id, answer.infeasible_gang_resource_requests)),
    )


def _group_id(group: Any) -> str:
    return group.details.partition(":")[0]
