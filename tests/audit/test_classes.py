import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, recall_score

from evenvoice.audit import audit
from evenvoice.audit.text import audit_text
from evenvoice.errors import UserError

CLASSES = np.array(["anger", "joy", "none"])


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    labels = random.choice(3, 400, p=[0.6, 0.3, 0.1])
    probabilities = random.dirichlet([1, 1, 1], 400) * 0.7 + 0.3 * np.eye(3)[labels]
    table = pd.DataFrame(probabilities, columns=[f"mood_prob_{name}" for name in CLASSES])
    table["mood"], table["mood_pred"] = CLASSES[labels], CLASSES[probabilities.argmax(1)]
    return table.assign(id=range(400), speaker=np.arange(400) // 40)


@pytest.mark.parametrize("dropped", ["nothing", "prob_none", "prob"])
def test_the_figures_are_scikit_learns(table, dropped):
    found = audit(table.drop(columns=table.filter(like=dropped).columns))
    uar = found.uar["mood"]
    assert uar.low < uar.value == pytest.approx(balanced_accuracy_score(table["mood"], table["mood_pred"]))
    assert (found.confusion["mood"] == confusion_matrix(table["mood"], table["mood_pred"])).all(axis=None)
    first = table[table["speaker"] == 0]
    recalls = found.groups["speaker"].members.set_index("name").filter(like="recall/").loc["0"]
    assert recalls.tolist() == pytest.approx(recall_score(first["mood"], first["mood_pred"], average=None))
    values = table["mood_pred"] == "none" if dropped == "prob" else table["mood_prob_none"]
    expected = 2 * (values.groupby(table["speaker"]).mean() - values.mean()).abs().mean()
    assert found.discrimination["speaker"].predictions["mood_none"].value == pytest.approx(expected)
    assert "lowest recall of mood" in audit_text(found)
    assert json.loads(found.to_json())["uar"]["mood"]["value"] == uar.value


def test_codes_are_classes_once_they_are_declared(table):
    codes = table[["mood", "mood_pred"]].map(CLASSES.tolist().index)
    assert not audit(codes).uar
    for found in audit(codes, categories=["Mood"]), audit(codes.assign(scale_of_mood="categories")):
        assert found.uar["mood"].value == audit(table).uar["mood"].value


def test_the_predicted_class_counts_where_it_is_not_the_likeliest(table):
    table.loc[table["mood_prob_none"] > 0.2, "mood_pred"] = "none"
    found = audit(table)
    assert found.uar["mood"].value == pytest.approx(
        balanced_accuracy_score(table["mood"], table["mood_pred"])
    )
    assert any("not the likeliest" in note for note in found.notes)


def test_flat_probabilities_keep_the_uar_but_do_not_beat_shrinking(table):
    probabilities = table.filter(like="prob")
    found = audit(table.assign(**(probabilities / 2 + 1 / 6)), baseline=table)
    assert found.uar["mood"].value == audit(table).uar["mood"].value
    assert found.comparison.discrimination_change.high < 0 and found.comparison.verdict != "beats shrinking"


def test_bad_tables_are_refused(table):
    with pytest.raises(UserError, match=r"mood_prob_joy .* is no probability"):
        audit(table.assign(mood_prob_joy=-1.5))
    with pytest.raises(UserError, match="Compare models on the same labels"):
        audit(table, baseline=table.assign(mood="joy"))
    with pytest.raises(UserError, match="needs from 2 to 100"):
        audit(table.assign(mood="word " + table["id"].astype(str)))
