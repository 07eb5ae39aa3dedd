"""The README's demo, with its real pretrained encoder, and what a local run does on the network."""

import ipaddress
import re
import shutil
import subprocess

import pandas as pd
import pytest

from processes import evenvoice

pytestmark = pytest.mark.slow


def test_the_demo_runs_every_trial_and_its_models_learn(tmp_path):
    assert "synthetic" in evenvoice("demo", "--out", tmp_path, f"store.path={tmp_path / 'store'}")
    trials = pd.read_csv(tmp_path / "trials.csv")
    emotion, obae = trials[trials["kind"] == "emotion"], trials[trials["method"] == "obae"]
    assert len(emotion) == 31
    assert (emotion["head"] == "gru_transformer").all()
    assert emotion["test/ccc"].min() > 0.6
    assert sorted(obae.loc[obae["selected"], "bits"]) == [20, 40, 80, 120, 160, 256]
    assert obae.loc[obae["selected"], "test/top1"].min() > 0.5


def test_a_local_run_uses_loopback_only(small_sweep, tmp_path, require):
    require(all(map(shutil.which, ("strace", "unshare", "ip"))), "strace, unshare and ip")
    require(
        subprocess.run(["unshare", "-n", "true"]).returncode == 0, "the right to make a network namespace"
    )
    # Nothing can leave the namespace, and strace sees the attempts.
    trace = tmp_path / "trace"
    prefix = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    prefix += [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        trace,
        "-e",
        "trace=bind,connect,sendto,sendmmsg",
    ]
    evenvoice(
        "run", "demo", "--out", tmp_path / "out", *small_sweep, f"store.path={tmp_path}/store", prefix=prefix
    )
    calls = re.findall(
        r'(\w+)\(.*port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()
    )
    assert {"bind", "connect"} <= {call for call, _, _ in calls}
    assert not {call for call in calls if not is_loopback(call[2]) or call[1] == "53"}


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
