import onnx
import pytest

from plugins.conftest import no_plugin_stays  # noqa: F401


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def measuring_part():
    """Stands in for an encoder and a head. It gives a part's number of samples and its mean square."""
    return onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        part (float[1, samples] wave) => (float[1, 2] both) <int64[1] last = {1}> {
            squares = Mul(wave, wave)
            power = ReduceMean(squares, last)
            ones = Equal(wave, wave)
            counted = Cast<to = 1>(ones)
            size = ReduceSum(counted, last)
            both = Concat<axis = 1>(size, power)
        }""")
