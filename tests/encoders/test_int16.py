import pytest
import torch
from transformers.activations import GELUActivation

from evenvoice.encoders.fast.products import Convolution, Dense
from evenvoice.hardware import compute_dtype

pytestmark = pytest.mark.skipif(
    compute_dtype("int16", torch.device("cpu")) != torch.int16, reason="needs a processor with AVX2"
)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(("rows", "width", "outputs"), [(1, 1, 1), (5, 7, 17), (49, 64, 16), (200, 3072, 40)])
def test_the_error_is_small_beside_the_lengths_of_the_factors(rows, width, outputs):
    inputs = torch.randn(rows, width) * torch.logspace(-6, 6, rows)[:, None]
    weight = torch.randn(outputs, width) * torch.logspace(-3, 3, outputs)[:, None]
    error = Dense(weight, None, torch.int16)(inputs) - inputs.double() @ weight.double().T
    assert (error.abs() / inputs.norm(dim=1, keepdim=True) / weight.norm(dim=1)).max() < 1e-4


@pytest.mark.parametrize("width", [2, 768, 20_000])
def test_the_largest_sums_do_not_overflow(width):
    rows = torch.stack([torch.ones(width), -torch.ones(width), torch.eye(1, width)[0], torch.zeros(width)])
    torch.testing.assert_close(Dense(rows, None, torch.int16)(rows), rows @ rows.T, rtol=5e-3, atol=0)


def test_a_row_depends_neither_on_its_neighbours_nor_on_the_threads(monkeypatch):
    dense, inputs = Dense(torch.randn(33, 50), torch.randn(33), torch.int16), torch.randn(101, 50)
    alone = torch.stack([dense(row[None])[0] for row in inputs])
    inputs[7, 3], alone[7] = torch.nan, torch.nan
    for threads in 1, 3, 64:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        torch.testing.assert_close(dense(inputs), alone, rtol=0, atol=0, equal_nan=True)


def test_gelu_is_the_exact_one():
    values = torch.cat([torch.linspace(-12, 12, 5001), torch.tensor([-1e8, -300, 300, 1e8])])[:, None]
    outputs = Dense(torch.ones(1, 1), None, torch.int16, GELUActivation())(values)
    torch.testing.assert_close(outputs, torch.nn.functional.gelu(values), rtol=1e-6, atol=5e-6)


@pytest.mark.parametrize("clips", [1, 3])
@pytest.mark.parametrize("geometry", [{"stride": 2}, {"padding": 2, "groups": 2}])
def test_convolutions_match(clips, geometry):
    conv, inputs = torch.nn.Conv1d(6, 10, 3, **geometry), torch.randn(clips, 41, 6)
    torch.testing.assert_close(Convolution(conv, torch.int16)(inputs), conv(inputs.mT).mT, rtol=0, atol=5e-4)
