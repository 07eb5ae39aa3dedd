"""GPUs that PyTorch or Triton cannot use. All are mocks, with the errors that those libraries raise."""

import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from evenvoice import hardware
from evenvoice.errors import UserError
from evenvoice.runtime.ray import placement, worker_checks
from evenvoice.runtime.ray.backend import RayBackend
from evenvoice.runtime.settings import RaySettings
from evenvoice.sweep.pack_trainer import PackTrainer

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)"
OLD_GPU = "CUDA error: no kernel image is available for execution on the device"
NO_COMPILER = "Failed to find C compiler"


@pytest.fixture
def machine(monkeypatch):
    def with_fault(fault, count=1):
        def first_kernel(*_, **__):
            if fault in (OLD_DRIVER, OLD_GPU):
                warnings.warn("Many lines of advice", stacklevel=1)
                raise RuntimeError(f"{fault}. Please update.\nCompile with TORCH_USE_CUDA_DSA.")
            return torch.zeros(1)

        class Driver:
            @property
            def active(self):
                if fault == NO_COMPILER:
                    raise RuntimeError(f"{fault}. Please specify via CC environment variable.")

        monkeypatch.setattr(torch, "ones", first_kernel)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(count) and fault != OLD_DRIVER)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda _: None)
        monkeypatch.setitem(sys.modules, "triton.runtime", SimpleNamespace(driver=Driver()))
        forget()

    def forget():
        for remembered in hardware.cuda_problem, hardware.triton_problem, hardware.announce_cpu:
            remembered.cache_clear()

    yield with_fault
    forget()


@pytest.mark.parametrize("fault", [OLD_DRIVER, OLD_GPU])
def test_an_unusable_gpu_gives_the_cpu_and_one_line_but_stops_a_worker(fault, machine, caplog, recwarn):
    machine(fault)
    assert [hardware.best_device().type, hardware.best_device(needs_triton=True).type] == ["cpu"] * 2
    (line,) = caplog.messages
    assert line.startswith("Using the CPU") and fault in line and "\n" not in line
    assert not recwarn
    with pytest.raises(UserError, match=r"ray\.gpus=0") as stopped:
        hardware.worker_device(0.5)
    assert fault in str(stopped.value)


@pytest.mark.parametrize(("count", "device"), [(0, "cpu"), (1, "cuda")])
def test_a_sound_gpu_or_none_is_not_remarked_on(count, device, machine, caplog):
    machine(None, count)
    assert hardware.best_device(needs_triton=True).type == hardware.worker_device(count).type == device
    assert not caplog.messages


def test_a_missing_compiler_stops_only_what_needs_triton(machine):
    machine(NO_COMPILER)
    assert hardware.best_device().type == hardware.worker_device(1).type == "cuda"
    assert hardware.best_device(needs_triton=True).type == "cpu"
    trainer = PackTrainer(None, None, None, "", "cuda")
    trainer._results = mock.Mock(side_effect=RuntimeError("deep in Triton"))
    with pytest.raises(UserError, match=NO_COMPILER):
        trainer.train({}, print)
    machine(None)
    with pytest.raises(RuntimeError, match="deep in Triton"):
        trainer.train({}, print)


@pytest.mark.parametrize(
    ("fault", "is_private", "asked", "gpus_by_stage"),
    [
        (None, True, None, [1, 1]),
        (OLD_DRIVER, True, None, [0, 0]),
        (OLD_GPU, True, None, [0, 0]),
        (NO_COMPILER, True, None, [1, 0]),
        (OLD_GPU, True, 1, [1, 1]),
        (OLD_GPU, False, None, [1, 1]),
    ],
)
def test_only_a_private_ray_under_defaults_leaves_its_gpu(
    fault, is_private, asked, gpus_by_stage, machine, monkeypatch, caplog
):
    machine(fault)
    monkeypatch.setattr(placement, "live_nodes", lambda: {"node": {"CPU": 4, "GPU": 1, "memory": 1e11}})
    monkeypatch.setattr(worker_checks, "gpu_problems", worker_checks._try_gpu)
    backend = RayBackend(RaySettings(gpus=asked), is_private)
    stages = [backend._workers(1, 2), backend._workers(1, 3, to_train=True)]
    assert stages == [placement.Workers(1 if each else 4, each) for each in gpus_by_stage]
    assert len(caplog.messages) == (0 in gpus_by_stage)


@pytest.mark.slow
def test_a_run_goes_on_when_its_ray_counts_a_gpu_that_pytorch_cannot_find(job):
    job.environment = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "absent"}
    log = job.start("codes=none", "emotion.variants=baseline", "ray.cpus=1").finish()
    assert log.count("Using the CPU") == 1 and "PyTorch finds no CUDA there" in log
    assert job.trials()["status"].tolist() == ["finished"]
