import shutil

import pandas as pd
import pytest

from evenvoice.corpora.importers.crema_d import ACTORS, VOTES, import_crema_d
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.errors import UserError

POINTER = "version https://git-lfs.github.com/spec/v1\n"


@pytest.fixture
def root(tmp_path):
    """The official layout with invented tables. Only the last actor has audio."""
    (tmp_path / "AudioWAV").mkdir()
    (tmp_path / "processedResults").mkdir()
    (tmp_path / ACTORS).write_text(
        "ActorID,Age,Sex,Race,Ethnicity\n1040,30,Male,Unknown,Hispanic\n"
        "1001,40,Male,Asian,Hispanic\n1002,50,Female,Asian,Hispanic\n"
    )
    (tmp_path / VOTES).write_text(
        '"",A,D,F,H,N,S,fileName\n100001,0,0,0,0,9,0,1001_IEO_NEU_XX\n'
        "100002,0,0,0,0,2,6,1040_ITH_SAD_XX\n200002,8,0,0,0,0,0,1040_ITH_SAD_XX\n"
    )
    (tmp_path / "AudioWAV/1040_ITH_SAD_X.wav").write_bytes(b"audio")
    return tmp_path


def test_a_misnamed_clip_keeps_its_id_voice_votes_and_split(root, imported):
    result = imported("crema-d", root)
    assert result.dropped["id"].tolist() == ["1001_IEO_NEU_XX"]
    (clip,) = result.manifest.to_dict("records")
    assert (clip["id"], clip["path"]) == ("1040_ITH_SAD_XX", str(root / "AudioWAV/1040_ITH_SAD_X.wav"))
    assert (clip["speaker"], clip["gender"], clip["split"], clip["age"]) == ("1040", "male", "test", "30")
    assert [clip[target] for target in DEFAULT_TARGETS] == pytest.approx([-0.4725, -0.2025, -0.2475])
    assert "race" not in clip
    votes = {name: share for name, share in clip.items() if name.startswith("votes_") and share}
    assert (clip["emotion"], clip["voted_emotion"], votes) == (
        "sad",
        "sad",
        {"votes_neutral": 0.25, "votes_sad": 0.75},
    )


@pytest.mark.parametrize("name", ["AudioWAV/1001_IEO_NEU_XX.wav", VOTES])
def test_lfs_pointers_are_named(root, name):
    (root / name).write_text(POINTER)
    with pytest.raises(UserError, match=f"{name} is a Git LFS pointer.*git lfs pull"):
        import_crema_d(root)


def test_a_wrong_root_is_named(root):
    with pytest.raises(UserError, match="not CREMA-D's top folder"):
        import_crema_d(root / "AudioWAV")


def test_a_corpus_without_audio_is_named(root):
    (root / "AudioWAV/1040_ITH_SAD_X.wav").unlink()
    with pytest.raises(UserError, match="has no clips"):
        import_crema_d(root)


def test_the_real_tables_give_the_known_splits_and_labels(root, shared):
    for table in (ACTORS, VOTES):
        shutil.copyfile(shared / "data/crema-d" / table, root / table)
    manifest = import_crema_d(root).clips
    counts = manifest.groupby("split")["speaker"].agg(["nunique", "size"])
    assert counts.T.to_dict("list") == {"train": [45, 3676], "valid": [18, 1476], "test": [28, 2290]}
    spread = manifest.loc[manifest["split"] == "test", list(DEFAULT_TARGETS)].std(ddof=0)
    assert spread.tolist() == pytest.approx([0.2631, 0.1953, 0.1618], abs=5e-5)
    acted = manifest["emotion"].value_counts().to_dict()
    assert acted == dict.fromkeys(["anger", "disgust", "fear", "happy", "sad"], 1271) | {"neutral": 1087}
    # The corpus's own majority, in which a tie is written like `A:D`.
    voted = pd.read_csv(root / VOTES, index_col=0).loc[:199_999].set_index("fileName")["emoVote"]
    own = manifest.set_index("id")["voted_emotion"].str[0].str.upper()
    assert own.fillna("").to_dict() == voted.where(voted.str.len() == 1, "").to_dict()
