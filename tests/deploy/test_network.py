"""Who can reach whom, worked out from the NetworkPolicies by Kubernetes' rules. No packet is sent."""

from ipaddress import ip_address, ip_network
from itertools import product

import pytest

from deploy.manifests import of_kind, pods

pytestmark = pytest.mark.slow

PORTS = [53, 80, 443, 5000, 5432, 6379, 6443, 8265, 23456]
ADDRESSES = {"hub": "203.0.113.1", "private": "10.0.0.1", "metadata": "169.254.169.254"}
NAMESPACES = {"operator": "kuberay-system", "neighbour": "default"}


def _selects(selector, labels):
    wanted = {key: [value] for key, value in selector.get("matchLabels", {}).items()}
    for expression in selector.get("matchExpressions", []):
        assert expression["operator"] == "In"
        wanted[expression["key"]] = expression["values"]
    return all(labels.get(key) in values for key, values in wanted.items())


def _is_peer(peer, name, labels):
    if block := peer.get("ipBlock"):
        if name not in ADDRESSES:
            return False
        inside, *excepted = (
            ip_address(ADDRESSES[name]) in ip_network(one)
            for one in (block["cidr"], *block.get("except", []))
        )
        return inside and not any(excepted)
    namespace = {"kubernetes.io/metadata.name": NAMESPACES.get(name, "evenvoice")}
    near = _selects(peer["namespaceSelector"], namespace) if "namespaceSelector" in peer else name in labels
    return name not in ADDRESSES and near and _selects(peer.get("podSelector", {}), labels.get(name, {}))


def reachable(objects):
    """Every (source, destination, port) that has one of our pods at an end, and that both ends allow."""
    labels = {name: pod["metadata"]["labels"] for name, pod in pods(objects).items()}

    def allows(name, direction, other, port):
        policies = [
            spec
            for spec in (one["spec"] for one in of_kind(objects, "NetworkPolicy"))
            if name in labels
            and direction in spec["policyTypes"]
            and _selects(spec["podSelector"], labels[name])
        ]
        for rule in (rule for spec in policies for rule in spec.get(direction.lower(), [])):
            peers, ports = rule.get("to") or rule.get("from"), [one["port"] for one in rule.get("ports", [])]
            if (not ports or port in ports) and (
                not peers or any(_is_peer(one, other, labels) for one in peers)
            ):
                return True
        return not policies

    everyone = [*labels, *ADDRESSES, *NAMESPACES]
    return {
        (source, destination, port)
        for source, destination, port in product(everyone, everyone, PORTS)
        if {source, destination} & labels.keys()
        and allows(source, "Egress", destination, port)
        and allows(destination, "Ingress", source, port)
    }


def test_exactly_the_needed_connections_are_allowed(rendered):
    ray, ours = ["head", "cpu", "gpu"], ["head", "cpu", "gpu", "submitter", "mlflow", "postgres"]
    assert reachable(rendered["services"] + rendered["gpu/job"]) == {
        *product(ours, [*ADDRESSES, *NAMESPACES], [53]),
        *product(ray, ray, PORTS),
        *product(ray, ["hub"], [443]),
        *product(["head"], ["hub", "private"], [443, 6443]),
        *product(["submitter", "operator"], ["head"], [8265]),
        ("head", "mlflow", 5000),
        ("mlflow", "postgres", 5432),
    }


def test_without_the_policies_the_metadata_address_and_mlflow_would_be_open(rendered):
    objects = [one for one in rendered["services"] + rendered["gpu/job"] if one["kind"] != "NetworkPolicy"]
    assert reachable(objects) > {("gpu", "metadata", 80), ("neighbour", "mlflow", 5000)}
