import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """20 speakers of 40 to 59 clips, and a model that adds an offset for each."""
    random = np.random.default_rng(0)
    speakers = np.repeat(range(20), range(40, 60))
    table = pd.DataFrame({"id": [f"clip{at:04}" for at in range(len(speakers))]})
    table["speaker"] = [f"s{speaker:02}" for speaker in speakers]
    table["gender"] = np.where(speakers % 3, "female", "male")
    for target in "valence", "arousal":
        table[target] = random.normal(random.normal(0, 0.05, 20)[speakers], 0.3)
        noise = random.normal(random.normal(0, 0.1, 20)[speakers], 0.1)
        table[f"{target}_pred"] = 0.7 * table[target] + noise
    return table


@pytest.fixture
def save(tmp_path):
    def write(table, name="predictions.csv", **options):
        table.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return write
