"""What an API server accepts, but the operator refuses or a user would regret."""

import re
from copy import deepcopy
from importlib.metadata import version

import pytest

from deploy.manifests import COMPONENT, OVERLAYS, cluster_spec, containers, instructions, of_kind, pods

pytestmark = pytest.mark.slow


def faults(objects):
    """`objects` are the services and one overlay."""
    return [*_ray_faults(objects), *_pod_faults(objects), *_service_faults(objects)]


def _ray_faults(objects):
    spec = cluster_spec(objects)
    if spec.get("authOptions") != {"mode": "token"}:
        yield "no token"
    if spec.get("rayVersion") != version("ray"):
        yield "rayVersion is not the installed Ray's"
    head = spec["headGroupSpec"]
    if head["serviceType"] != "ClusterIP" or head.keys() & {"enableIngress", "headService"}:
        yield "public service"
    for group in spec["workerGroupSpecs"]:
        if not group["minReplicas"] <= group.get("replicas", 0) <= group["maxReplicas"]:
            yield "replicas out of order"
    for job in of_kind(objects, "RayJob"):
        if not re.fullmatch("[a-z][-a-z0-9]{0,46}", job["metadata"]["name"]):
            yield "bad job name"
        needed = (
            "shutdownAfterJobFinishes",
            "backoffLimit",
            "activeDeadlineSeconds",
            "preRunningDeadlineSeconds",
        )
        yield from (f"no {key}" for key in needed if not job["spec"].get(key))
        if any(key.startswith("entrypointNum") for key in job["spec"]):
            yield "the driver would leave the head"


def _pod_faults(objects):
    claims = {one["metadata"]["name"]: one["spec"] for one in of_kind(objects, "PersistentVolumeClaim")}
    found = pods(objects)
    if len({one["image"] for name in found.keys() - {"postgres"} for one in containers(found[name])}) > 1:
        yield "several images"
    for name, pod in found.items():
        spec, main = pod["spec"], pod["spec"]["containers"][0]
        if spec.get("enableServiceLinks", True):
            yield "service links"
        if spec.get("automountServiceAccountToken", True) != (name == "head"):
            yield "only the autoscaler needs Kubernetes credentials"
        if name != "postgres" and instructions("USER") != [
            ["{runAsUser}:{runAsGroup}".format(**spec["securityContext"])]
        ]:
            yield "not the image's user"
        if name != "submitter" and not main.keys() >= {"readinessProbe", "livenessProbe"}:
            yield "no probe"
        claimed = {
            one["name"]: one.get("persistentVolumeClaim", {}).get("claimName") for one in spec["volumes"]
        }
        if not set(claimed.values()) <= {None, *claims}:
            yield "unknown claim"
        if pod["metadata"]["labels"][COMPONENT] in ("ray-head", "ray-worker"):
            mounted = {one["mountPath"]: claimed[one["name"]] for one in main["volumeMounts"]}
            if mounted.get("/shared") != "shared" or claims["shared"]["accessModes"] != ["ReadWriteMany"]:
                yield "no shared volume"
        for container in containers(pod):
            yield from _container_faults(container)


def _container_faults(container):
    if not container.get("resources", {}).get("limits", {}).keys() >= {"cpu", "memory"}:
        yield "no limit"
    if not container["securityContext"].get("readOnlyRootFilesystem"):
        yield "writable root"
    if "/tmp" not in [one["mountPath"] for one in container["volumeMounts"]]:
        yield "nowhere to write"
    if not re.search(r":\d", container["image"]):
        yield "image without a version"
    if any("value" in one and re.search("TOKEN|PASSWORD", one["name"]) for one in container.get("env", [])):
        yield "secret in git"
    if re.search(r"\$\(|://\S*:\S*@", " ".join(container.get("command", []) + container.get("args", []))):
        yield "secret in arguments"


def _service_faults(objects):
    if of_kind(objects, "Secret"):
        yield "secret in git"
    if {one["metadata"].get("namespace", one["metadata"]["name"]) for one in objects} != {"evenvoice"}:
        yield "outside the namespace"
    services = [one["spec"] for one in of_kind(objects, "Service")]
    if of_kind(objects, "Ingress") or any(one.get("type", "ClusterIP") != "ClusterIP" for one in services):
        yield "public service"
    for service in services:
        chosen = [
            one
            for one in pods(objects).values()
            if service["selector"].items() <= one["metadata"]["labels"].items()
        ]
        ports = [port["name"] for pod in chosen for port in pod["spec"]["containers"][0]["ports"]]
        if [port["targetPort"] for port in service["ports"]] != ports:
            yield "service reaches nothing"


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_has_no_fault(rendered, overlay):
    assert faults(rendered["services"] + rendered[overlay]) == []


JOB = "RayJob sweep spec"
RAY = f"{JOB} rayClusterSpec"
WORKER = f"{RAY} workerGroupSpecs 1 template spec"
MLFLOW = "Deployment mlflow spec template spec"


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        (f"{RAY} authOptions mode", "disabled", "no token"),
        (f"{RAY} rayVersion", None, "rayVersion is not the installed Ray's"),
        (f"{RAY} headGroupSpec serviceType", "NodePort", "public service"),
        (f"{RAY} workerGroupSpecs 1 minReplicas", 9, "replicas out of order"),
        (f"{RAY} autoscalerOptions image", "rayproject/ray:2.61.0", "several images"),
        (f"{RAY} autoscalerOptions volumeMounts", [], "nowhere to write"),
        (f"{RAY} autoscalerOptions securityContext readOnlyRootFilesystem", None, "writable root"),
        ("RayJob sweep metadata name", "x" * 48, "bad job name"),
        ("RayJob sweep metadata namespace", "default", "outside the namespace"),
        (f"{JOB} backoffLimit", 0, "no backoffLimit"),
        (f"{JOB} entrypointNumCpus", 1, "the driver would leave the head"),
        (f"{JOB} submitterPodTemplate spec containers 0 resources", None, "no limit"),
        (f"{WORKER} automountServiceAccountToken", None, "only the autoscaler needs Kubernetes credentials"),
        (f"{WORKER} securityContext runAsUser", 1001, "not the image's user"),
        (f"{WORKER} containers 0 livenessProbe", None, "no probe"),
        (f"{WORKER} containers 0 volumeMounts 0 mountPath", "/data", "no shared volume"),
        ("PersistentVolumeClaim shared spec accessModes", ["ReadWriteOnce"], "no shared volume"),
        ("PersistentVolumeClaim postgres metadata name", "database", "unknown claim"),
        ("StatefulSet postgres spec template spec containers 0 image", "postgres", "image without a version"),
        (f"{MLFLOW} enableServiceLinks", None, "service links"),
        (f"{MLFLOW} containers 0 env 0 value", "made-up", "secret in git"),
        (f"{MLFLOW} containers 0 command 3", "postgresql://a:$(PGPASSWORD)@b", "secret in arguments"),
        ("Service mlflow spec type", "LoadBalancer", "public service"),
        ("Service mlflow spec selector", {"app": "mlflow"}, "service reaches nothing"),
    ],
)
def test_a_fault_is_found(rendered, path, value, fault):
    objects = deepcopy(rendered["services"] + rendered["gpu/job"])
    kind, name, *keys, last = [int(key) if key.isdigit() else key for key in path.split()]
    (parent,) = [one for one in of_kind(objects, kind) if one["metadata"]["name"] == name]
    for key in keys:
        parent = parent[key]
    if value is None:
        del parent[last]
    else:
        parent[last] = value
    assert set(faults(objects)) == {fault}


@pytest.mark.parametrize("hardware", ["cpu", "gpu"])
def test_a_job_starts_the_standing_clusters_twin_and_nothing_else(rendered, hardware):
    (job,) = of_kind(deepcopy(rendered[f"{hardware}/job"]), "RayJob", "RayCluster")
    (cluster,) = rendered[f"{hardware}/cluster"]
    del job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["serviceAccountName"]
    assert job["spec"]["rayClusterSpec"] == cluster["spec"]
    # KubeRay names a Service after each.
    assert job["metadata"]["name"] != cluster["metadata"]["name"]


@pytest.mark.parametrize(("hardware", "gpus"), [("cpu", {"cpu": 0}), ("gpu", {"cpu": 0, "gpu": 1})])
def test_rays_autoscaler_reads_workers_that_go_to_zero_and_a_head_that_takes_no_work(
    rendered, hardware, gpus
):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    (cluster,) = deepcopy(rendered[f"{hardware}/cluster"])
    assert cluster["spec"]["enableInTreeAutoscaling"]
    # With version 1, a job could not tell that workers can be started.
    assert cluster["spec"]["autoscalerOptions"]["version"] == "v2"
    config = _derive_autoscaling_config_from_ray_cr(cluster)
    groups = config["available_node_types"]
    head = groups.pop(config["head_node_type"])["resources"]
    assert not head.get("CPU") and not head.get("GPU")
    assert {name: group["resources"].get("GPU", 0) for name, group in groups.items()} == gpus
    assert all(group["min_workers"] == 0 < group["max_workers"] for group in groups.values())
    assert all(group["resources"]["CPU"] for group in groups.values())
