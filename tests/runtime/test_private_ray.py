"""What a private Ray is started with, and the private parts of Ray that evenvoice uses."""

import os
import re
from pathlib import Path
from unittest import mock

import pytest
import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

from evenvoice.runtime.ray import internals, session
from evenvoice.runtime.settings import RaySettings


@pytest.mark.parametrize(
    ("allowed", "quota", "asked", "cpus"), [(4, 64, None, 4), (64, 3, None, 3), (4, 3, 6, 6)]
)
def test_it_has_the_cores_that_affinity_and_a_container_allow(allowed, quota, asked, cpus, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: quota)
    monkeypatch.setattr(ray, "init", start := mock.Mock())
    with session.connected(RaySettings(cpus=asked)):
        assert start.call_args.kwargs["num_cpus"] == cpus


def test_ray_data_collects_no_usage_statistics(monkeypatch):
    from ray.data._internal.usage.collector import usage_collection_disabled

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setattr(ray, "init", mock.Mock())
    with session.connected(RaySettings()):
        assert usage_collection_disabled()
    assert not usage_collection_disabled()


@pytest.mark.parametrize("address", [None, "127.0.0.1:1"])
@pytest.mark.parametrize("debugger", [None, "ipdb.set_trace"])
def test_the_users_debugger_is_back_when_ray_has_ended(address, debugger, monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", debugger or "")
    if not debugger:
        monkeypatch.delenv("PYTHONBREAKPOINT")
    monkeypatch.setattr(ray, "init", lambda **_: os.environ.update(PYTHONBREAKPOINT="rays.debugger"))
    monkeypatch.setattr(session, "require_evenvoice_on_nodes", lambda: None)
    with session.connected(RaySettings(address=address)):
        assert os.environ["PYTHONBREAKPOINT"] == "rays.debugger"
    assert os.environ.get("PYTHONBREAKPOINT") == debugger


def test_the_clusters_notices_stay_out_of_a_commands_results(monkeypatch, capsys):
    monkeypatch.setattr(ray, "init", mock.Mock())
    with session.connected(RaySettings()):
        for line in "A worker died.", "There are tasks with infeasible resource requests.":
            ray._private.worker.print_to_stdstream({"lines": [line], "pid": "raylet", "is_err": False}, False)
    printed = capsys.readouterr()
    assert not printed.out
    assert "A worker died." in printed.err and "infeasible" not in printed.err


@pytest.mark.parametrize(("chosen", "used"), [(None, "token"), ("disabled", "disabled")])
def test_an_older_ray_gets_a_token_unless_the_user_chose_a_mode(chosen, used, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", chosen or "")
    if not chosen:
        monkeypatch.delenv("RAY_AUTH_MODE")
    monkeypatch.setattr(internals, "get_authentication_mode", lambda: internals.AuthenticationMode.DISABLED)
    monkeypatch.setattr(internals, "Config", mock.Mock())
    with internals.token_required():
        assert os.environ["RAY_AUTH_MODE"] == used
    assert os.environ.get("RAY_AUTH_MODE") == chosen


def test_the_autoscalers_reply_gives_the_groups_that_wait_and_those_that_it_refuses(monkeypatch):
    group = {"details": "a:PACK", "requests": [{"resources_bundle": {"CPU": 1, "GPU": 1}}] * 2}
    reply = GetClusterStatusReply(
        cluster_resource_state={
            "cluster_resource_state_version": 5,
            "pending_gang_resource_requests": [group],
        },
        autoscaling_state={
            "last_seen_cluster_resource_state_version": 4,
            "infeasible_gang_resource_requests": [{"details": "b:PACK"}],
        },
    )
    server = mock.Mock(get_cluster_status=reply.SerializeToString)
    monkeypatch.setattr(internals, "internal_kv_get_gcs_client", lambda: server)
    assert internals.autoscaler_status("GPU") == (5, {"a": 2}, 4, {"b"})


def test_one_file_uses_rays_private_parts():
    private = re.compile(r"\bray(\.\w+)*\.(_[a-z]|core\.generated|experimental|autoscaler\.v2)")
    sources = Path(internals.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]
