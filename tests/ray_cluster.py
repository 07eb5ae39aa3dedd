"""A real Ray cluster with token authentication, all on loopback. Each node has its own HOME and folders."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

from processes import BIN, free_port, kill_tree, serving, wait_until

CHECKOUT = Path(__file__).resolve().parents[1]
# `ray start` adds no node to a cluster that is held to loopback. This is how Ray's own tests add one.
_NODE = """
import os, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

address, cpus, gpus = sys.argv[1:]
ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
resources = {"num_cpus": int(cpus), "num_gpus": int(gpus), "object_store_memory": 200_000_000}
places = {"gcs_address": address, "node_ip_address": "127.0.0.1", "temp_dir": os.environ["TMPDIR"]}
node = Node(RayParams(**places, **ports, **resources), head=False)
print("runtime started", flush=True)
signal.pause()
"""


@contextmanager
def ray_cluster(shared, *head_options, port=None, **environment):
    """Start a head, given further options of `ray start`. Every node gets `environment`."""
    # Ray's socket paths must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ExitStack() as nodes:
        local_ray = shared / "tools" / "local-ray"
        yield Cluster(local_ray, Path(scratch), nodes, port or free_port(), head_options, environment)


class Cluster:
    def __init__(self, local_ray, scratch, nodes, port, head_options, environment):
        self._ray, self._scratch, self._nodes = [local_ray, BIN / "ray"], scratch, nodes
        dashboard_port, self.token = free_port(), secrets.token_hex(32)
        self.address, self.dashboard = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard_port}"
        self._environment = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}
        self._environment["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        self._environment |= environment
        self.driver_environment = self._environment | {
            "RAY_ADDRESS": self.address,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        """With this, a command on this machine joins the cluster."""
        head = [*self._ray, "start", "--head", "--block", "--port", port, "--temp-dir", scratch]
        head += ["--ray-client-server-port", free_port(), "--dashboard-agent-listen-port", free_port()]
        head += ["--min-worker-port=0", "--max-worker-port=0", "--object-store-memory=200000000"]
        head += ["--dashboard-host", "127.0.0.1", "--dashboard-port", dashboard_port, *head_options]
        self.head = nodes.enter_context(
            serving(head, f"{self.dashboard}/api/version", seconds_to_stop=3, **self._own_folders())
        )

    def add_node(self, cpus=1, gpus=0, hidden=(), **environment):
        """Start a worker node, to which the `hidden` folders look empty. Returns its process."""
        folders = self._own_folders()
        folders["HF_HOME"] = f"{folders['TMPDIR']}/hub"
        hide = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
        command = ["unshare", "-m", "sh", "-c", hide, "sh", *hidden, "--"] if hidden else []
        command += [self._ray[0], sys.executable, "-c", _NODE, self.address, cpus, gpus]
        log = Path(folders["TMPDIR"], "start.log")
        with log.open("w") as output:
            node = subprocess.Popen(
                list(map(str, command)),
                env=os.environ | folders | environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self._nodes.callback(kill_tree, node)
        wait_until(lambda: "runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        node.home = f"{folders['TMPDIR']}/local-ray-home-{os.getuid()}"
        return node

    def remove_node(self, node):
        """Returns once Ray knows, so that the next job does not count on it."""
        before = self._live_nodes()
        kill_tree(node)
        wait_until(lambda: self._live_nodes() < before)

    def _live_nodes(self):
        headers = {"Authorization": f"Bearer {self.token}"}
        with urlopen(Request(f"{self.dashboard}/api/v0/nodes", headers=headers), timeout=30) as reply:
            return sum(node["state"] == "ALIVE" for node in json.load(reply)["data"]["result"]["result"])

    def job(self, verb, *arguments, **environment):
        """Run `ray job VERB` from the checkout. Its `stdout` holds all its output."""
        return subprocess.run(
            list(map(str, [*self._ray, "job", verb, "--address", self.dashboard, *arguments])),
            cwd=CHECKOUT,
            env=os.environ | self._environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1200,
        )

    def submit(self, *arguments, options=(), **environment):
        """Run `python ARGUMENTS` as a job, the way that the manual gives."""
        options = ["--runtime-env", "jobs/runtime_env.yaml", *options]
        return self.job("submit", *options, "--", "python", *arguments, **environment)

    def _own_folders(self):
        """local-ray makes a node's HOME in its TMPDIR."""
        folder = tempfile.mkdtemp(dir=self._scratch)
        return self._environment | {"TMPDIR": folder, "XDG_CACHE_HOME": f"{folder}/cache"}
