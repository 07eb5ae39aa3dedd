"""Short tasks that ask Ray's workers what they have: evenvoice, a usable GPU, and bf16."""

from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

import ray

from evenvoice.errors import UserError
from evenvoice.runtime.ray.placement import Workers, live_nodes
from evenvoice.settings import EncoderPrecision

# A node may have just died, or be busy installing a runtime environment.
_ANSWER_SECONDS = 10
# Enough to meet each kind of node in most clusters.
_MOST_ASKED = 8


def require_evenvoice_on_nodes() -> None:
    """A worker that cannot import evenvoice dies before it can say why, so the nodes are asked first."""
    # Ray sends a lambda's code, but only the name of a module's function.
    has_evenvoice = ray.remote(num_cpus=0, max_retries=0)(lambda: find_spec("evenvoice") is not None)
    asked = {
        has_evenvoice.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote(): node
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    answers, unanswered = ray.wait(list(asked), num_returns=len(asked), timeout=_ANSWER_SECONDS)
    for question in unanswered:
        ray.cancel(question)
    for answer in answers:
        with suppress(ray.exceptions.RayError):
            if not ray.get(answer):
                raise UserError(
                    f"evenvoice is not installed on the Ray node {asked[answer]['NodeManagerHostname']}. "
                    "Install it on every node, or submit the job with --runtime-env jobs/runtime_env.yaml."
                )


class GpuProblems(NamedTuple):
    """For each stage, why it cannot run on a GPU, or "" if it can."""

    extraction: str
    training: str


def gpu_problems() -> GpuProblems:
    """Try whether PyTorch can use a GPU that Ray counts. Ray itself asks only NVIDIA's driver.

    A short-lived worker tries, so that the driver keeps no hold on the GPU.
    """
    try:
        return ray.get(ray.remote(num_gpus=1, max_calls=1, max_retries=0)(_try_gpu).remote())
    except ray.exceptions.WorkerCrashedError:
        return GpuProblems(*["PyTorch crashed when it tried the GPU."] * 2)


def _try_gpu() -> GpuProblems:
    from evenvoice.hardware import cuda_problem, triton_problem

    return GpuProblems(cuda_problem(), cuda_problem() or triton_problem())


def common_precision(workers: Workers) -> EncoderPrecision:
    """One precision for all of a job's features: the best of the workers that are asked, if they agree."""
    workers.wait_for_one()
    ask = ray.remote(num_cpus=1, num_gpus=workers.gpus_each, scheduling_strategy="SPREAD")(_own_precision)
    asked = min(workers.count, len(live_nodes()), _MOST_ASKED)
    # Extraction meets the same fault, and reports it better. fp32 is right on any hardware.
    with suppress(ray.exceptions.RayError):
        answers = set(ray.get([ask.remote(workers.gpus_each) for _ in range(asked)]))
        if len(answers) == 1:
            return answers.pop()
    return "fp32"


def _own_precision(gpus: int) -> EncoderPrecision:
    from evenvoice.hardware import encoder_precision, worker_device

    return encoder_precision(worker_device(gpus))
