"""The RayJob's own command and environment on a real Ray cluster, with the manifests' MLflow on PostgreSQL.

What differs from a pod: addresses, ports, the volumes' paths, and a small synthetic sweep on random encoders.
"""

import json
import re
import secrets
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from deploy.manifests import cluster_spec, containers, image_environment, of_kind, pods
from deploy.servers import cluster_network, postgres
from processes import BIN, assert_mlflow_mirrors, evenvoice, free_port, serving
from ray_cluster import ray_cluster

pytestmark = pytest.mark.slow

COMMIT = "abc123"
SECRETS = {("postgres", "password"): secrets.token_hex(16)}


class Pod:
    """A pod whose claims are folders under `root`, and whose other volumes are its own."""

    def __init__(self, objects, name, root):
        template = pods(objects)[name]
        self.main, self.containers = template["spec"]["containers"][0], containers(template)
        self.home = root / name / "home"
        self.home.mkdir(parents=True)
        claims = {one["name"]: one.get("persistentVolumeClaim") for one in template["spec"]["volumes"]}
        self._mounts = {}
        for mount in self.main["volumeMounts"]:
            claim = claims[mount["name"]]
            folder = root / "claims" / claim["claimName"] if claim else root / name / mount["name"]
            folder.mkdir(parents=True, exist_ok=True)
            self._mounts[mount["mountPath"]] = folder

    def local(self, text):
        mounted = rf"(?<![\w/])({'|'.join(self._mounts)})\b"
        return re.sub(mounted, lambda found: str(self._mounts[found[0]]), text)

    def environment(self, container=None):
        values = image_environment() | {"EVENVOICE_COMMIT": COMMIT}
        del values["LD_LIBRARY_PATH"]
        for variable in (container or self.main)["env"]:
            if "value" in variable:
                values[variable["name"]] = variable["value"]
            elif not (secret := variable["valueFrom"]["secretKeyRef"]).get("optional"):
                values[variable["name"]] = SECRETS[secret["name"], secret["key"]]
        return {name: self.local(value) for name, value in values.items()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("pods")


@pytest.fixture(scope="module")
def database(tools, rendered, root):
    pod = Pod(rendered["services"], "postgres", root)
    with postgres(
        tools / "postgres", pod.environment(), pod.main["readinessProbe"]["exec"]["command"]
    ) as client:
        yield client


@pytest.fixture(scope="module")
def mlflow(rendered, root, database):
    pod, port = Pod(rendered["services"], "mlflow", root), free_port()
    (service,) = [
        one for one in of_kind(rendered["services"], "Service") if one["metadata"]["name"] == "mlflow"
    ]
    name = f"mlflow:{service['spec']['ports'][0]['port']}"
    bound = {"--host=0.0.0.0": "--host=127.0.0.1"}
    bound[f"--port={pod.main['ports'][0]['containerPort']}"] = f"--port={port}"
    assert bound.keys() <= set(pod.main["command"])

    with cluster_network({name: port}) as (proxy, asked):

        def process(container):
            program, *arguments = (bound.get(word, pod.local(word)) for word in container["command"])
            environment = pod.environment(container) | database | proxy | {"HOME": str(pod.home)}
            return ["env", "-C", pod.home, BIN / program, *arguments], environment

        *first, (command, environment) = map(process, pod.containers)
        for setup, variables in first:
            subprocess.run(setup, env=variables, check=True)
        url = f"http://127.0.0.1:{port}"
        with serving(command, url + pod.main["readinessProbe"]["httpGet"]["path"], **environment) as server:
            yield SimpleNamespace(pod=pod, url=url, server=server, proxy=proxy, asked=asked, setup=first)


def test_the_job_fills_the_volume_and_mlflow_and_a_retry_repeats_nothing(
    shared, rendered, root, mlflow, small_corpus, small_sweep, monkeypatch
):
    (job,) = of_kind(objects := rendered["cpu/job"], "RayJob")
    head, worker = Pod(objects, "head", root), Pod(objects, "cpu", root)
    volume = Path(head.local("/shared"))
    shutil.copytree(small_corpus.parent, volume / "data")
    small = [one for one in small_sweep if not one.startswith(("data.manifest=", "store.path="))]
    entry_point = [*shlex.split(head.local(job["spec"]["entrypoint"])), *small, "seeds=[0]"]
    out = Path(entry_point[entry_point.index("--out") + 1])

    parameters, agent_port = cluster_spec(objects)["headGroupSpec"]["rayStartParams"], free_port()
    options = [f"--{name}" if value == "true" else f"--{name}={value}" for name, value in parameters.items()]
    options.append(f"--dashboard-agent-listen-port={agent_port}")
    environment = head.environment() | mlflow.proxy
    # The test cluster gives its head a cache folder of its own.
    cache = json.dumps({"env_vars": {"XDG_CACHE_HOME": environment["XDG_CACHE_HOME"]}})
    submit = ["submit", "--runtime-env-json", cache, "--", *entry_point]

    with ray_cluster(shared, *options, **environment) as cluster:
        cluster.add_node(**worker.environment())
        first = cluster.job(*submit)
        assert first.returncode == 0, first.stdout
        trials = (out / "trials.csv").read_bytes()
        retry = cluster.job(*submit)
        assert retry.returncode == 0, retry.stdout

        # The kubelet has no token.
        probe = head.main["livenessProbe"]["httpGet"]["path"]
        assert requests.get(f"http://127.0.0.1:{agent_port}{probe}").status_code == 200
        assert requests.get(f"{cluster.dashboard}/api/jobs/").status_code == 401
        # In a pod, these are read-only.
        home = Path(cluster.head.environ()["HOME"])
        assert [path.name for path in [*home.iterdir(), *mlflow.pod.home.iterdir()]] == [
            "ray_bootstrap_config.yaml"
        ]

    assert "Training" in first.stdout and "Training" not in retry.stdout
    assert (out / "trials.csv").read_bytes() == trials
    assert out.is_relative_to(volume) and not (out / "mlflow.db").exists()
    assert any((volume / "cache/evenvoice").iterdir())

    for name, value in mlflow.proxy.items():
        monkeypatch.setenv(name, value)
    client, runs = assert_mlflow_mirrors(out, environment["MLFLOW_TRACKING_URI"])
    assert {run.data.tags["mlflow.source.git.commit"] for run in runs.values()} == {COMMIT}
    parent = runs["emotion"].info.run_id
    assert "report.html" in [artifact.path for artifact in client.list_artifacts(parent)]
    assert Path(client.download_artifacts(parent, "trials.csv", str(root))).read_bytes() == trials
    assert list((root / "claims/mlflow-artifacts").rglob(f"{parent}/artifacts/trials.csv"))
    assert mlflow.asked == {"mlflow:5000"}


def test_a_users_space_and_plugin_run_from_their_config_map_and_resume_in_another_pod(
    rendered, small_corpus, small_sweep, tmp_path
):
    (job,), (files,) = (of_kind(rendered["own"], kind) for kind in ("RayJob", "ConfigMap"))
    head = Pod(rendered["own"], "head", tmp_path)
    (volume,) = [one for one in pods(rendered["own"])["head"]["spec"]["volumes"] if "configMap" in one]
    assert volume["configMap"]["name"] == files["metadata"]["name"]
    shutil.copytree(small_corpus.parent, head.local("/shared/data"))
    _, *arguments = shlex.split(head.local(job["spec"]["entrypoint"]))
    arguments += [one for one in small_sweep if one.startswith(("store.", "encoder.", "emotion.min_"))]
    arguments += ["emotion.epochs=2", "emotion.lambdas=0.5", "ray=none"]

    def run_in_a_new_pod(version):
        """The kubelet writes a ConfigMap's files into a folder named after the time, and links to them."""
        shutil.rmtree(mount := Path(head.local("/own")))
        (mount / version).mkdir(parents=True)
        (mount / "..data").symlink_to(version)
        for name, text in files["data"].items():
            (mount / version / name).write_text(head.local(text))
            (mount / name).symlink_to(f"..data/{name}")
        return evenvoice(*arguments)

    first = run_in_a_new_pod("..2027_01_01_10_00_00.1")
    assert "Training" in first and "even_errors" in first
    assert "Training" not in run_in_a_new_pod("..2027_01_01_11_00_00.2")


@pytest.mark.parametrize(
    ("host", "status"),
    [("mlflow:5000", 200), ("localhost:5001", 200), ("127.0.0.1:5000", 200), ("other.test", 403)],
)
def test_mlflow_answers_to_its_service_name_and_to_port_forward_only(mlflow, host, status):
    for path in "/", "/api/2.0/mlflow/experiments/get?experiment_id=0":
        assert requests.get(mlflow.url + path, headers={"Host": host}).status_code == status


def test_the_kubelet_may_probe_mlflow_by_the_pods_address(mlflow):
    path = mlflow.pod.main["livenessProbe"]["httpGet"]["path"]
    assert requests.get(mlflow.url + path, headers={"Host": "10.1.2.3:5000"}).status_code == 200


def test_a_restarted_mlflow_pod_keeps_its_data_and_no_process_shows_the_password(mlflow):
    ((setup, variables),) = mlflow.setup
    experiments = f"{mlflow.url}/api/2.0/mlflow/experiments"
    requests.post(f"{experiments}/create", json={"name": "kept"}).raise_for_status()
    subprocess.run(setup, env=variables, check=True)
    assert requests.get(f"{experiments}/get-by-name?experiment_name=kept").ok
    processes = [mlflow.server, *mlflow.server.children(recursive=True)]
    assert variables["PGPASSWORD"] not in str([process.cmdline() for process in processes])


def test_the_tests_postgres_is_the_pods_major_version(tools, rendered):
    image = pods(rendered["services"])["postgres"]["spec"]["containers"][0]["image"]
    installed = subprocess.check_output([tools / "postgres/bin/postgres", "--version"], text=True)
    assert image == "postgres:" + re.search(r"\d+", installed)[0]
