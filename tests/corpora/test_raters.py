"""Tables with a row or a column for each rater, and the raters' agreement."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus_trees import write_clip, write_lines
from evenvoice.corpora.importers.agreement import kappa, reliability
from evenvoice.errors import UserError
from evenvoice.metrics.agreement import ccc

# The worked example of Shrout and Fleiss (1979): six subjects, four judges.
JUDGED = np.array(
    [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float
)


@pytest.fixture
def table(tmp_path):
    for name in "abcdef":
        write_clip(tmp_path / f"study/{name}.wav")
    return lambda *lines: write_lines(tmp_path / "study/ratings.csv", *lines)


def test_reliability_is_the_intraclass_correlation_of_the_raters_mean():
    clips, raters = np.indices(JUDGED.shape).reshape(2, -1)
    assert reliability(clips, raters, JUDGED.ravel()) == pytest.approx(0.91, abs=0.005)
    assert reliability(clips, np.arange(JUDGED.size), JUDGED.ravel()) == pytest.approx(0.44, abs=0.005)
    assert np.isnan(reliability(np.arange(3), np.zeros(3, int), np.arange(3.0)))


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(pool=st.sampled_from([3, 5, 12, 300]), offsets=st.floats(0, 1.5), noise=st.floats(0.2, 1.5))
def test_the_ceiling_is_what_knowing_the_truth_would_reach(pool, offsets, noise):
    random = np.random.default_rng(0)
    truth = random.normal(size=4000)
    raters = random.random((len(truth), pool)).argsort()[:, :3]
    ratings = truth[:, None] + random.normal(0, offsets, pool)[raters] + random.normal(0, noise, raters.shape)
    is_given = random.random(raters.shape) < [1, 0.9, 0.7]
    labels = np.nanmean(np.where(is_given, ratings, np.nan), axis=1)
    best = ccc(labels, labels.mean() + (truth - truth.mean()) / truth.std() * labels.std())
    found = reliability(np.nonzero(is_given)[0], raters[is_given], ratings[is_given])
    assert found**0.5 == pytest.approx(best, abs=0.03)


def test_kappa_is_fleisss():
    assert kappa(np.array([[3, 0], [0, 2], [1, 0]])) == 1
    # Pairs agree in 1, 1/3, 1/3 and 1 of the cases, and by chance in half.
    assert kappa(np.array([[3, 0], [2, 1], [1, 2], [0, 3]])) == pytest.approx(1 / 3)
    assert np.isnan(kappa(np.array([[3, 0], [2, 0]])))


@pytest.mark.parametrize("target", ["valence", "stress"])
def test_rows_and_columns_of_raters_give_the_same(table, imported, target):
    wide = pd.DataFrame(JUDGED, columns=["R 1", "R 2", "R 3", "R 4"]).assign(
        file=[f"{n}.wav" for n in "abcdef"]
    )
    wide["speaker"] = list("uvwxyz")
    long = wide.melt(["file", "speaker"], var_name="Judge", value_name="Score").sample(frac=1, random_state=0)
    lines = [
        frame.to_csv(index=False) for frame in (wide, long.assign(id=range(24), comment=list("pq") * 12))
    ]
    options = {"scale": (0, 10)}
    columns = imported("table", table(lines[0]), columns={target: "R 1, R 2,R 3,R 4"}, **options)
    rows = imported("table", table(lines[1]), columns={target: "Score", "rater": "Judge"}, **options)
    pd.testing.assert_frame_equal(rows.manifest, columns.manifest)
    means = JUDGED.mean(1)
    assert rows.manifest[target].tolist() == pytest.approx(means / 5 - 1 if target == "valence" else means)
    for result in rows, columns:
        assert result.agreement[target][:3] == pytest.approx((4, 0.909, 0.954), abs=0.001)
        assert "the ceiling for a model's CCC is 0.95" in str(result)
    assert "differ between a clip's raters: comment" in str(rows)


def test_missing_ratings_and_audio_are_left_out_of_the_mean(table, imported):
    lines = "file,a,b,c,valence_mean", "a.wav,1,NA,2,9", "gone.wav,1,1,1,9", "b.wav,,,,9", "c.wav,5,,,9"
    result = imported("table", table(*lines), columns={"valence": ["a", "b", "c"]}, scale=(1, 5))
    assert result.manifest["valence"].fillna(9).tolist() == [-0.75, 9, 1]
    assert "table_valence_mean" in result.manifest


def test_categories_go_by_the_majority_and_keep_their_shares(table, imported):
    votes = {"a": ["Sad.", "sad", "angry"], "b": ["sad", "angry", ""], "c": ["angry"] * 3}
    wide = table("file,x,y,z", *(f"{clip}.wav,{','.join(own)}" for clip, own in votes.items()))
    columns = imported("table", wide, columns={"emotion": "x,y,z"})
    long = [f"{clip}.wav,{rater},{vote}" for clip, own in votes.items() for rater, vote in enumerate(own)]
    rows = imported("table", table("file,who,emotion", *long), columns={"rater": "who"})
    pd.testing.assert_frame_equal(rows.manifest, columns.manifest)
    assert rows.manifest["emotion"].fillna("").tolist() == ["sad", "", "angry"]
    assert rows.manifest["votes_sad"].tolist() == pytest.approx([2 / 3, 0.5, 0])
    assert "1 clips get no emotion" in str(rows) and "Fleiss" in str(rows)


def test_a_rater_may_rate_each_segment_and_each_speakers_file_of_one_name(imported, tmp_path):
    for speaker in "ann", "ben":
        write_clip(tmp_path / f"clips/{speaker}/1.wav", 1)
    rows = [
        f"1.wav,{who},{at},{at + 0.5},{r},{r / 2}"
        for who in ("ann", "ben")
        for at in (0, 0.5)
        for r in (0, 1)
    ]
    ratings = write_lines(tmp_path / "t.csv", "file,speaker,start,end,rater,arousal", *rows)
    clips = imported("table", ratings, audio=tmp_path / "clips", columns={"rater": "rater"}).manifest
    assert clips["arousal"].tolist() == [0.25] * 4
    assert clips["id"].iloc[0] == "ann/1@0.0-0.5"


@pytest.mark.parametrize(
    ("lines", "columns", "message"),
    [
        (
            ["file,r,valence", "a.wav,x,1", "./a.wav,y,1", "a.wav,x,2"],
            {},
            "row 4: rater 'x' rates the same audio",
        ),
        (["file,r,valence", "a.wav,x,1", "a.wav,,2"], {}, "row 3: rater is empty"),
        (["file,r,valence", "a.wav,x,1", "a.wav,y,9"], {}, "row 3: valence '9' is outside"),
        (["file,r,sex", "a.wav,x,f", "a.wav,y,m"], {}, "row 3: gender 'male' differs.*gender=none"),
        (["file,r,speaker", "a.wav,x,ann", "a.wav,y,ben"], {}, "row 3: speaker 'ben' differs"),
        (["id,file,r", "1,a.wav,x", "1,b.wav,y"], {}, "row 3: id '1' is also in an earlier row"),
        (["file,r,a,b", "a.wav,x,1,9"], {"stress": "a,b"}, "column b, row 2: stress '9' is outside"),
        (["file,r,a,b", "a.wav,x,1,", "b.wav,x,2,n/k"], {"stress": "a,b"}, "column b, row 3: stress 'n/k'"),
        (["file,r,a", "a.wav,x,1"], {"stress": "a,b"}, "no column 'b' for stress"),
        (["file,r,a", "a.wav,x,1"], {"stress": "a,a"}, "each once"),
        (["file,r,a,b", "a.wav,x,1,2"], {"speaker": "a,b"}, "only a target takes several"),
    ],
)
def test_a_mistake_among_raters_is_named(table, imported, lines, columns, message):
    with pytest.raises(UserError, match=message):
        imported("table", table(*lines), columns={"rater": "r"} | columns, scale=(1, 5))
