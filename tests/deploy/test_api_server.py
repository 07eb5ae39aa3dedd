"""The manifests against a real kube-apiserver with KubeRay's CRDs. There is no operator, and no pod runs."""

import json
import os
import re
import secrets
import subprocess
import sys
from copy import deepcopy

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deploy.manifests import CHECKOUT, FOLDERS, OVERLAYS, cluster_spec, of_kind, pods
from deploy.servers import running
from processes import free_port, serving, wait_until

pytestmark = pytest.mark.slow

STRICT = "kubectl apply --dry-run=server --validate=strict --warnings-as-errors"


@pytest.fixture(scope="module")
def shell(tools, shared, tmp_path_factory):
    """Runs a script in the checkout, with a kubectl that knows only the test's own server."""
    folder, programs = tmp_path_factory.mktemp("kubernetes"), tools / "kubernetes/bin"
    client, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    environment = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "HOME": str(folder)}
    _write_credentials(folder, port)

    def run(script, objects=()):
        # A `List` would be validated by kubectl instead of the server.
        listed = "\n".join(map(json.dumps, objects))
        command = ["bash", "-euo", "pipefail", "-c", script]
        return subprocess.run(
            command, input=listed, cwd=CHECKOUT, env=environment, capture_output=True, text=True, timeout=300
        )

    etcd = [programs / "etcd", "--data-dir", folder / "etcd", "--logger=zap", "--log-level=error"]
    etcd += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
    etcd += [f"--listen-peer-urls={peer}"]
    server = [programs / "kube-apiserver", f"--etcd-servers={client}", f"--secure-port={port}"]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += ["--cert-dir=.", "--token-auth-file=tokens.csv", "--authorization-mode=RBAC"]
    server += ["--service-account-key-file=signing.pem", "--service-account-signing-key-file=signing.pem"]
    server += ["--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=10.0.0.0/24"]
    ready = [programs / "kubectl", "get", "--raw=/readyz"]
    with (
        serving(etcd, f"{client}/health"),
        running(server, ready, folder / "server.log", cwd=folder, env=environment),
    ):
        installed = run(f"""
            kubectl apply --server-side -f {shared}/kuberay-crds
            kubectl apply -f deploy/k8s/services/namespace.yaml
            # The controller that would make this is not running.
            kubectl -n evenvoice create serviceaccount default
            # A pod's account must exist, and a dry run does not make the job's.
            kubectl -n evenvoice create serviceaccount sweep --save-config
        """)
        assert installed.returncode == 0, installed.stderr
        wait_until(lambda: run("kubectl get rayjobs,rayclusters").returncode == 0)
        yield run


def _write_credentials(folder, port):
    token = secrets.token_hex(32)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "signing.pem").write_bytes(key)
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / ".kube").mkdir()
    (folder / ".kube/config").write_text(json.dumps(config))


def as_pods(objects):
    """The CRDs check only a pod's shape. Sent alone, it gets Kubernetes' own checks, and Pod Security's."""
    for name, pod in pods(objects).items():
        metadata = {"name": name, "namespace": "evenvoice"}
        yield {"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": pod}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"] | metadata, "spec": pod["spec"]}


def test_every_folder_that_can_be_applied_is_checked():
    top = CHECKOUT / "deploy/k8s"
    folders = {str(path.parent.relative_to(top)) for path in top.rglob("kustomization.yaml")}
    assert folders - {"base/cluster", "base/job", "site"} == set(FOLDERS)


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_server_accepts_a_folder_and_its_pods(shell, rendered, folder):
    sent = list(as_pods(rendered[folder]))
    accepted = shell(f"{STRICT} -k deploy/k8s/{folder}; {STRICT} -f -", sent)
    assert (accepted.returncode, accepted.stderr) == (0, "")
    assert sent
    assert accepted.stdout.count("(server dry run)") == len(rendered[folder]) + len(sent)


def _worker(objects):
    return cluster_spec(objects)["workerGroupSpecs"][-1]["template"]["spec"]


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (
            lambda job: cluster_spec(job).update(authOption={}),
            'unknown field "spec.rayClusterSpec.authOption"',
        ),
        (lambda job: _worker(job).pop("volumes"), 'Not found: "shared"'),
        (lambda job: _worker(job)["securityContext"].update(runAsUser=0), "runAsUser=0"),
        (
            lambda job: _worker(job)["containers"][0]["resources"]["limits"].pop("nvidia.com/gpu"),
            "Limit must be",
        ),
        (lambda job: cluster_spec(job)["autoscalerOptions"].pop("securityContext"), 'container "autoscaler"'),
        (lambda job: of_kind(job, "RayJob")[0]["spec"].pop("submitterPodTemplate"), 'container "submitter"'),
    ],
)
def test_the_server_refuses_a_spoilt_job(shell, rendered, spoil, complaint):
    job = deepcopy(rendered["gpu/job"])
    spoil(job)
    refused = shell(f"{STRICT} -f -", [*job, *as_pods(job)])
    assert refused.returncode
    assert complaint in refused.stderr


_IN_THE_HEAD = """
import pathlib, sys
from evenvoice import cli
from evenvoice.runtime import kubernetes
kubernetes._SERVICE_ACCOUNT = pathlib.Path(sys.argv[1])
cli.main(sys.argv[2:])
"""


def test_a_mistake_takes_away_the_retries_of_its_own_job_and_of_no_other(shell, rendered, tmp_path):
    (job,) = of_kind(rendered["cpu/job"], "RayJob")
    other = job | {"metadata": job["metadata"] | {"name": "other"}}
    account = pods([job])["head"]["spec"]["serviceAccountName"]
    mounted = shell(
        f"""
        kubectl apply -f - >/dev/null
        cd {tmp_path}
        kubectl -n evenvoice create token {account} | tr -d '\\n' >token
        printf evenvoice >namespace
        cp ~/apiserver.crt ca.crt
        kubectl config view -o jsonpath='{{.clusters[0].cluster.server}}'
        """,
        [*rendered["cpu/job"], other],
    )
    assert mounted.returncode == 0, mounted.stderr
    environment = os.environ | yaml.safe_load(job["spec"]["runtimeEnvYAML"])["env_vars"]
    environment["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
    environment["KUBERNETES_SERVICE_PORT"] = mounted.stdout.rpartition(":")[2]

    def mistype(**variables):
        command = [sys.executable, "-c", _IN_THE_HEAD, tmp_path, "run", "paper", "--out", tmp_path / "out"]
        done = subprocess.run(
            [*command, "emotion.epoch=1"], env=environment | variables, capture_output=True, text=True
        )
        # Ray puts the last lines of a job's output into the RayJob's status.
        assert done.returncode == 2 and done.stderr.endswith("Did you mean emotion.epochs?\n")
        return done.stderr

    assert "will be retried" in (refused := mistype(EVENVOICE_RAYJOB="other")) and "403" in refused
    assert "The RayJob sweep is not retried" in mistype()
    stored = json.loads(shell("kubectl -n evenvoice get rayjobs -o json").stdout)["items"]
    assert {one["metadata"]["name"]: one["spec"]["backoffLimit"] for one in stored} == {
        "other": 5,
        "sweep": 0,
    }
    assert shell("kubectl -n evenvoice delete rayjobs --all").returncode == 0


def test_the_manuals_commands_that_need_no_pod_work_in_its_order(shell, rendered):
    page = (CHECKOUT / "docs/kubernetes.md").read_text().replace("\\\n", " ")
    commands = re.findall(r"^.*\bkubectl (?:-n evenvoice )?(?:apply|create|replace|delete) .*$", page, re.M)
    commands = [command for command in commands if "`" not in command]
    done = shell("HF_TOKEN=made-up\n" + "\n".join(commands))
    assert (done.returncode, done.stderr) == (0, "")

    stored = shell("kubectl -n evenvoice get secrets,persistentvolumeclaims -o json")
    stored = {(one["kind"], one["metadata"]["name"]): one for one in json.loads(stored.stdout)["items"]}
    assert "deletionTimestamp" not in stored["PersistentVolumeClaim", "shared"]["metadata"]
    wanted = re.findall(
        r'"secretKeyRef": ({.*?})', json.dumps([rendered[one] for one in ("services", *OVERLAYS)])
    )
    assert wanted
    for reference in map(json.loads, wanted):
        assert stored["Secret", reference["name"]]["data"][reference["key"]]
