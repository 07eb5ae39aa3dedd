"""Reads rendered manifests and the Dockerfile, and adds to their pods what KubeRay 1.7 would."""

import shlex
from copy import deepcopy
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
OVERLAYS = ["cpu/cluster", "cpu/job", "gpu/cluster", "gpu/job", "own"]
FOLDERS = ["services", *OVERLAYS]
COMPONENT = "app.kubernetes.io/component"


def of_kind(objects, *kinds):
    return [one for one in objects if one["kind"] in kinds]


def cluster_spec(objects):
    (ray,) = of_kind(objects, "RayCluster", "RayJob")
    return ray["spec"].get("rayClusterSpec", ray["spec"])


def pods(objects):
    """Pod templates by name: postgres, mlflow, head, submitter, and each worker group's."""
    found = {
        one["metadata"]["name"]: one["spec"]["template"]
        for one in of_kind(objects, "Deployment", "StatefulSet")
    }
    for job in of_kind(objects, "RayJob"):
        # KubeRay's default has no labels and no security context.
        default = {
            "metadata": {"labels": {}},
            "spec": {"containers": [{"name": "submitter", "image": "ray"}]},
        }
        found["submitter"] = job["spec"].get("submitterPodTemplate", default)
    if of_kind(objects, "RayCluster", "RayJob"):
        spec = cluster_spec(objects)
        found["head"] = _with_autoscaler(spec["headGroupSpec"]["template"], spec["autoscalerOptions"])
        found |= {group["groupName"]: _with_wait(group["template"]) for group in spec["workerGroupSpecs"]}
    return found


def containers(pod):
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def _with_autoscaler(template, options):
    pod = deepcopy(template)
    sidecar = {"name": "autoscaler", "image": pod["spec"]["containers"][0]["image"]}
    sidecar |= _taken(options, "image", "env", "resources", "securityContext", "volumeMounts")
    pod["spec"]["containers"].append(sidecar)
    return pod


def _with_wait(template):
    pod = deepcopy(template)
    fixed = {"cpu": "200m", "memory": "256Mi"}
    wait = {"name": "wait-gcs-ready", "resources": {"requests": fixed, "limits": fixed}}
    wait |= _taken(pod["spec"]["containers"][0], "image", "env", "securityContext", "volumeMounts")
    pod["spec"].setdefault("initContainers", []).append(wait)
    return pod


def _taken(source, *keys):
    return {key: source[key] for key in keys if key in source}


def instructions(keyword):
    """The words of each of the Dockerfile's instructions of one kind."""
    lines = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{keyword} ")]


def image_environment():
    return dict(word.split("=", 1) for words in instructions("ENV") for word in words)
