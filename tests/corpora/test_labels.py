import numpy as np
import pandas as pd
import pytest

from evenvoice.corpora.manifest import read_manifest
from evenvoice.corpora.scales import Scale
from evenvoice.corpora.targets import Target, Targets
from evenvoice.errors import UserError


@pytest.fixture
def read(tmp_path):
    def read(columns, **options):
        table = pd.DataFrame(columns).rename_axis("id").assign(path=lambda table: table.index.astype(str))
        table.to_csv(tmp_path / "m.csv")
        return read_manifest([tmp_path / "m.csv"], **options)

    return read


def test_a_rating_stays_on_its_own_scale(read):
    given = {"stress": ["0", "12,5"], "scale_of_stress": "0.0 TO 40", "valence": [1, 7], "phq": [3, 20]}
    clips = read(given | {"scale_of_valence": "1 to 7"}, targets=["PHQ"])
    assert clips[["stress", "valence", "phq"]].to_numpy().tolist() == [[0, 1, 3], [12.5, 7, 20]]
    assert clips["scale_of_stress"].tolist() == ["0 to 40"] * 2


@pytest.mark.parametrize(
    ("cells", "more", "options", "expected"),
    [
        (["none", "NA", "mild"], {}, {"targets": ["x"]}, ["none", "", "mild"]),
        (["1.0", "", "2"], {}, {"categories": ["x"]}, ["1", "", "2"]),
        (["1", "?", "2"], {"scale_of_x": "Categories"}, {}, ["1", "", "2"]),
    ],
)
def test_text_and_declared_codes_are_categories(read, cells, more, options, expected):
    clips = read({"x": cells} | more, **options)
    assert clips["x"].fillna("").tolist() == expected
    assert set(clips["scale_of_x"]) == {"categories"}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": ["1", "high", "3"]}, "row 3: x 'high' is not a plain number"),
        ({"x": [1, 8], "scale_of_x": "1 to 7"}, "row 3: x '8' is outside the scale of 1 to 7"),
        ({"x": [1, 2], "scale_of_x": "Likert"}, "row 2: scale_of_x 'Likert' is not a scale"),
        ({"x": [*range(1, 8)] * 5 + [999]}, "row 37: x '999' is far from the other ratings"),
    ],
)
def test_a_bad_label_is_refused_with_its_row(read, columns, message):
    with pytest.raises(UserError, match=message):
        read(columns, targets=["x"])


def test_targets_go_from_columns_to_outputs_and_back():
    stress, mood = targets = Targets([Target("stress", Scale(0, 40)), Target("mood", classes=("A b", "c"))])
    labels = targets.labels(pd.DataFrame({"stress": [0.5, np.nan], "mood": [None, "c"]}))
    np.testing.assert_equal(labels, [[0.5, np.nan, np.nan], [np.nan, 0, 1]])
    np.testing.assert_equal(stress.columns(labels[:, :1]), {"stress_pred": [30, np.nan]})
    columns = mood.columns(labels[:, 1:])
    assert list(columns) == ["mood_pred", "mood_prob_a_b", "mood_prob_c"]
    assert columns["mood_pred"].tolist() == [None, "c"]
    assert Targets.of(targets.names, targets.scales, targets.classes) == targets
