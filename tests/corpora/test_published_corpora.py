import shutil
import sys

import pytest

import corpus_trees
from corpus_trees import write_clip
from evenvoice import pipeline
from evenvoice.corpora.labels import DEFAULT_TARGETS
from evenvoice.errors import UserError
from tiny_checkpoints import save_hubert


def counts(result):
    return {split: (speakers, clips) for split, speakers, clips, _ in result.splits.to_numpy()}


def reasons(result):
    return result.dropped["reason"].value_counts().to_dict()


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    root = tmp_path_factory.mktemp("trees")
    corpus_trees.msp_podcast(root / "msp-podcast")
    corpus_trees.iemocap(root / "iemocap/IEMOCAP_full_release")
    corpus_trees.voxceleb(root / "voxceleb/one", 1)
    corpus_trees.voxceleb(root / "voxceleb/two", 2, "m4a")
    corpus_trees.cn_celeb(root / "cn-celeb")
    return root


def test_msp_podcast_has_the_papers_speakers_and_both_test_sets(trees, imported):
    result = imported("msp-podcast", trees / "msp-podcast")
    assert counts(result) == {
        "train": (4, 128), "valid": (2, 64), "test": (2, 64), "test/Test1": (1, 32), "test/Test2": (1, 32)
    }  # fmt: skip
    assert result.splits["hours"][0] == pytest.approx(128 * corpus_trees.SECONDS / 3600)
    assert reasons(result) == {
        "the speaker has fewer than 32 clips (--min-clips)": 31,
        "the speaker is unknown (--min-clips 0 keeps it)": 2,
        "the clip has no labels, as in Test3": 1,
    }
    clip = result.manifest.loc["MSP-PODCAST_0000_0000"]
    assert clip[[*DEFAULT_TARGETS, "label_scale", "speaker", "gender"]].tolist() == [
        -1,
        1,
        0,
        "1 to 7",
        "1",
        "female",
    ]
    assert result.manifest.groupby("speaker")["gender"].count()["2"] == 0
    everyone = imported("msp-podcast", trees / "msp-podcast", min_clips=0).manifest
    assert (len(everyone), everyone["speaker"].isna().sum()) == (289, 2)


def test_an_older_msp_podcast_gives_the_same(trees, imported, tmp_path):
    older = corpus_trees.msp_podcast(tmp_path / "old", "labels/labels_concensus.csv", "Validation")
    manifests = [imported("msp-podcast", root).manifest for root in (older, trees / "msp-podcast")]
    assert manifests[0].drop(columns="path").equals(manifests[1].drop(columns="path"))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("FileName,EmoDetail", '{},"WORKER1; {}; Sad,Concerned; A:6.000000; V:2.000000; D:6.000000;"'),
        ("FileName,EmoClass_Major,EmoClass_Second", '{},{},"Sad,Concerned"'),
    ],
)
def test_msp_podcast_has_categories_and_vote_shares(imported, tmp_path, header, row):
    root = corpus_trees.msp_podcast(tmp_path / "msp")
    assert "There are no vote shares" in str(imported("msp-podcast", root))
    votes = [(0, "Angry"), (0, "Surprise"), (1, "Other-bored"), *[(1, "Neutral")] * 3]
    lines = [row.format(f"MSP-PODCAST_0000_000{clip}.wav", vote) for clip, vote in votes]
    corpus_trees.write_lines(root / "Labels/labels_detailed.csv", header, *lines)
    clips = imported("msp-podcast", root).manifest.head(3)
    columns = ["emotion", "votes_anger", "votes_surprise", "votes_neutral", "votes_other", "votes_sad"]
    assert clips[columns].astype(object).fillna("").to_numpy().tolist() == [
        ["", 0.5, 0.5, 0, 0, 0],
        ["neutral", 0, 0, 0.75, 0.25, 0],
        [""] * 6,
    ]


def test_iemocap_has_categories_where_the_raters_agreed(trees, imported):
    clips = imported("iemocap", trees / "iemocap").manifest
    assert clips["emotion"].fillna("").value_counts().to_dict() == {"": 120, "frustration": 120}


def test_iemocap_splits_each_speaker_7_1_2(trees, imported):
    result = imported("iemocap", trees / "iemocap")
    clips = result.manifest
    by_speaker = clips.groupby("speaker")["split"].value_counts().unstack()
    assert by_speaker[["train", "valid", "test"]].to_numpy().tolist() == [[16, 3, 5]] * 10
    columns = ["speaker", "gender", "session", *DEFAULT_TARGETS, "label_scale"]
    assert clips.loc["Ses02F_impro09_M000", columns].tolist() == [
        "Ses02M",
        "male",
        "Session2",
        -1,
        -0.5,
        -1,
        "1 to 5",
    ]
    assert clips.loc["Ses05M_script01_1b_F001", columns].tolist() == [
        "Ses05F",
        "female",
        "Session5",
        -0.5,
        -0.25,
        1,
        "1 to 5",
    ]
    assert result.dropped.empty
    assert len(result.shared_speakers) == 10
    assert result.next_command[-1] == "data.shared_speakers=true"
    assert clips.equals(imported("iemocap", trees / "iemocap").manifest)
    assert not clips.equals(imported("iemocap", trees / "iemocap", seed=1).manifest)


def test_iemocap_by_session_shares_no_speaker(trees, imported):
    result = imported("iemocap", trees / "iemocap", split="sessions")
    assert result.manifest.groupby("session")["split"].unique().str[0].tolist() == ["train"] * 3 + [
        "valid",
        "test",
    ]
    assert not result.shared_speakers
    assert "shared_speakers" not in str(result)


def test_iemocap_lists_a_damaged_line_and_a_missing_clip(imported, tmp_path):
    root = corpus_trees.iemocap(tmp_path / "iemocap", turns=1)
    (root / "Session1/sentences/wav/Ses01F_impro09/Ses01F_impro09_F000.wav").unlink()
    evaluation = root / "Session2/dialog/EmoEvaluation/Ses02F_impro09.txt"
    evaluation.write_text(evaluation.read_text().replace("0.5000]", "", 1))
    dropped = imported("iemocap", root).dropped
    assert dropped.loc[0, ["path", "row"]].tolist() == [str(evaluation), 3]
    assert dropped.loc[1, ["id", "reason"]].tolist() == ["Ses01F_impro09_F000", "the audio file is missing"]


def test_voxceleb_trains_on_2_and_enrols_three_clips_of_1(trees, imported):
    result = imported("voxceleb", trees / "voxceleb")
    assert counts(result) == {"train": (6, 72), "enroll": (8, 24), "query": (8, 72)}
    assert reasons(result) == {"the paper trains on VoxCeleb2's dev part alone": 24}
    assert result.splits["hours"].sum() == pytest.approx(168 * corpus_trees.SECONDS / 3600)
    clips = result.manifest
    assert clips.loc["id00013/-a_b-0dE9xk/00001", ["speaker", "gender"]].tolist() == ["id00013", "male"]
    assert clips.loc["id10003/id10001_abc/00004", ["speaker", "gender"]].tolist() == ["id10003", "female"]
    assert clips.equals(imported("voxceleb", trees / "voxceleb/one", also=trees / "voxceleb/two").manifest)


@pytest.mark.parametrize(("split", "shares_videos"), [("paper", True), ("videos", False)])
def test_voxceleb_can_query_only_other_videos(trees, imported, split, shares_videos):
    clips = imported("voxceleb", trees / "voxceleb", split=split).manifest
    videos = clips["id"].str[:-6].groupby(clips["split"]).agg(set)
    assert bool(videos["enroll"] & videos["query"]) == shares_videos
    assert clips["split"].value_counts()[["enroll", "query"]].tolist() == [24, 72 if shares_videos else 64]


@pytest.mark.parametrize(
    ("corpus", "removed"), [("one", "veri_test.txt"), ("one", "vox1_meta.csv"), ("two", "vox2_meta.csv")]
)
def test_one_voxceleb_alone_searches_its_own_test_speakers(trees, imported, tmp_path, corpus, removed):
    root = shutil.copytree(trees / "voxceleb" / corpus, tmp_path / "alone")
    (root / removed).unlink()
    result = imported("voxceleb", root)
    assert counts(result) == {"train": (6, 72), "enroll": (2, 6), "query": (2, 18)}
    assert "--also" in str(result)


def test_voxcelebs_identification_split(trees, imported):
    result = imported("voxceleb", trees / "voxceleb/one", split="identification")
    assert counts(result) == dict.fromkeys(["train", "valid", "test"], (8, 32))
    assert result.manifest["split"]["id10001/_1zcIwhmde-/00001"] == "valid"
    assert result.next_command[-1] == "data.shared_speakers=true"


def test_a_converted_clip_is_taken_once_and_m4a_imports_without_pyav(trees, imported, tmp_path, monkeypatch):
    root = shutil.copytree(trees / "voxceleb/two", tmp_path / "two")
    converted = write_clip(root / "dev/wav/id00012/-a_b-0dE9xk/00001.wav")
    monkeypatch.setitem(sys.modules, "av", None)
    result = imported("voxceleb", root)
    assert result.manifest["path"]["id00012/-a_b-0dE9xk/00001"] == str(converted)
    assert reasons(result) == {"the clip is also in another file": 1}
    assert result.splits["hours"].isna().all()
    assert "pip install av" in str(result)


def test_cn_celeb_never_trains_on_evaluation_speakers(trees, imported):
    result = imported("cn-celeb", trees / "cn-celeb")
    assert counts(result) == {"train": (6, 24), "enroll": (2, 2), "query": (2, 8)}
    assert reasons(result) == {"the speaker is not listed for training": 12, "the speaker is not enrolled": 4}
    assert result.manifest["path"].str.endswith(".flac").all()
    alone = imported("cn-celeb", trees / "cn-celeb/CN-Celeb_flac")
    assert counts(alone)["train"] == (4, 16)
    assert "CN-Celeb2 as well" in str(alone)


@pytest.mark.parametrize("kind", ["msp-podcast", "iemocap", "voxceleb", "cn-celeb", "kaldi", "crema-d"])
def test_a_wrong_root_says_what_the_right_one_holds(imported, tmp_path, kind):
    with pytest.raises(UserError, match=r"top folder.* Give the folder that holds"):
        imported(kind, tmp_path)


@pytest.mark.parametrize(
    ("kind", "emotion_trials"), [("msp-podcast", 31), ("iemocap", 31), ("voxceleb", 0), ("cn-celeb", 0)]
)
def test_the_printed_command_plans_the_papers_trials(trees, imported, tmp_path, kind, emotion_trials):
    _, _, space, _, _, *overrides = imported(kind, trees / kind).next_command
    overrides += [f"encoder.frames={save_hubert(tmp_path / 'hubert')}", "encoder.speaker=frame-statistics"]
    overrides += [f"store.path={tmp_path / 'store'}", *["emotion.min_group_clips=3"] * (kind == "iemocap")]
    plan = pipeline.dry_run(space, overrides)
    assert (space, plan.emotion_trials) == ("paper", emotion_trials)
    assert plan.code_trials > 30
