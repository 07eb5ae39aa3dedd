"""How far a cluster can grow. Ray publishes no node types or maxima, so the autoscaler is given a demand."""

import logging
import math
import time
from collections.abc import Iterable, Mapping

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from evenvoice.progress import said_if_slow

# It looks at the demand every 5 s, and under KubeRay it starts after the head.
_ANSWER_SECONDS = 90

log = logging.getLogger(__name__)


def addable(resource: str, wanted: int, nodes_up: Iterable[str]) -> int:
    """How many GPUs or CPUs will come on new nodes if `wanted` are asked for, which this does.

    Without a version 2 autoscaler, 0.
    """
    if not is_autoscaler_v2(fetch_from_server=True):
        return 0
    # The autoscaler's view of what is free lags, so it would promise again the room that a probe has taken.
    elsewhere = [{"ray.io/node-id": f"!in({','.join(nodes_up)})"}]
    probes = [
        ray.util.placement_group([{"CPU": 1, resource: 1}], bundle_label_selector=elsewhere)
        for _ in range(wanted)
    ]
    try:
        with said_if_slow(f"Asking the autoscaler for {resource}s"):
            asked = _status()
            answer = _next_answer(asked.cluster_resource_state.cluster_resource_state_version)
    finally:
        for probe in probes:
            ray.util.remove_placement_group(probe)
    if not answer:
        log.warning("The autoscaler does not answer, so only the nodes that are up count.")
        return 0
    # Nodes that are on their way for another job count too.
    earlier, still = _demand(asked, resource), _demand(answer, resource)
    promised = {name: earlier[name] for name in still if name in earlier}
    promised |= {probe.id.hex(): 1 for probe in probes}
    for refused in answer.autoscaling_state.infeasible_gang_resource_requests:
        promised.pop(_name(refused.details), None)
    return math.floor(sum(promised.values()))


def _next_answer(version: int) -> GetClusterStatusReply | None:
    deadline = time.monotonic() + _ANSWER_SECONDS
    while time.monotonic() < deadline:
        if (status := _status()).autoscaling_state.last_seen_cluster_resource_state_version > version:
            return status
        time.sleep(0.25)
    return None


def _status() -> GetClusterStatusReply:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())


def _demand(status: GetClusterStatusReply, resource: str) -> Mapping[str, float]:
    """What each placement group that waits for room needs."""
    return {
        _name(group.details): sum(request.resources_bundle.get(resource, 0) for request in group.requests)
        for group in status.cluster_resource_state.pending_gang_resource_requests
    }


def _name(details: str) -> str:
    return details.partition(":")[0]
