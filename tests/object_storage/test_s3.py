import io

import numpy as np
import pandas as pd
import pytest
import s3fs
import soundfile

from evenvoice import pipeline, prediction, speaker_index
from evenvoice.corpora.audio import read_clip
from evenvoice.corpora.manifest import read_manifest
from evenvoice.errors import UserError
from evenvoice.extraction.shards import with_keys
from evenvoice.importing import import_corpus
from evenvoice.locations import located
from processes import evenvoice

pytestmark = pytest.mark.slow


def wav(seconds, seed=0):
    content = io.BytesIO()
    wave = np.random.default_rng(seed).normal(0, 0.1, round(16_000 * seconds))
    soundfile.write(content, wave, 16_000, format="WAV")
    return content.getvalue()


@pytest.fixture
def settings(small_sweep, tmp_path):
    few = ["codes=none", "emotion.variants=baseline", "emotion.head=pooled", "encoder.precision=fp32"]
    return [*small_sweep, f"store.path={tmp_path / 'store'}", *few]


def test_the_server_listens_and_connects_on_loopback_only(server):
    connections = server.process.net_connections()
    assert {end.ip for one in connections for end in (one.laddr, one.raddr) if end} == {"127.0.0.1"}


def test_a_run_is_as_from_a_disk_and_a_rerun_downloads_only_what_changed(
    server, top, uploaded, settings, small_corpus, tmp_path, work
):
    local = pipeline.run("demo", tmp_path / "local", [*settings, f"store.path={tmp_path / 'other'}"])
    remote = pipeline.run("demo", tmp_path / "run", [*settings, f"data.manifest={uploaded}"])
    assert remote["test/ccc"].tolist() == pytest.approx(local["test/ccc"].tolist(), abs=1e-4)
    assert uploaded in (tmp_path / "run/sweep.json").read_text()

    manifest_bytes, before = small_corpus.stat().st_size, server.bytes_sent()
    pipeline.run("demo", tmp_path / "again", [*settings, f"data.manifest={uploaded}"])
    assert server.bytes_sent() - before <= manifest_bytes
    assert not work.shards

    changed = f"{top}/{pd.read_csv(small_corpus)['path'][0]}"
    server.files.pipe_file(changed, content := wav(1))
    before = server.bytes_sent()
    pipeline.run("demo", tmp_path / "again", [*settings, f"data.manifest={uploaded}"])
    assert [clip.path for shard in work.shards for clip in shard.clips] == [changed]
    assert len(content) <= server.bytes_sent() - before <= len(content) + manifest_bytes

    folder = small_corpus.parent / "synthetic01"
    overrides = [f"store.path={tmp_path / 'store'}"]
    rated = [
        prediction.predict(tmp_path / "run", at, None, overrides) for at in (folder, f"{top}/{folder.name}")
    ]
    pd.testing.assert_frame_equal(*(table.drop(columns="path") for table in rated))
    one = prediction.load_model(tmp_path / "run", overrides).predict(rated[1]["path"][0])
    assert one["valence_pred"][0] == pytest.approx(rated[0]["valence_pred"][0], abs=1e-4)


def test_rays_workers_read_the_bucket_themselves(server, uploaded, settings, small_corpus, tmp_path):
    encoders = [one for one in settings if one.startswith("encoder.")]
    command = ["extract", uploaded, "--out", tmp_path / "store", *encoders, "ray.cpus=1"]
    command += ["emotion.length_penalty=0"]
    audio_bytes = sum(
        (small_corpus.parent / path).stat().st_size for path in pd.read_csv(small_corpus)["path"]
    )
    before = server.bytes_sent()
    assert "features of 96 clips" in evenvoice(*command)
    assert audio_bytes <= server.bytes_sent() - before <= audio_bytes + small_corpus.stat().st_size


def test_a_recording_is_downloaded_once_for_all_its_segments(server, top, settings, tmp_path, work):
    recordings = {f"{top}/call{at}.wav": wav(20, at) for at in range(3)}
    server.files.pipe(recordings)
    starts = np.arange(16)
    clips = pd.DataFrame({"path": np.repeat(list(recordings), 16), "start": np.tile(starts, 3)})
    clips = clips.assign(id=clips.index, end=clips["start"] + 1 + clips["start"] / 8)
    before = server.bytes_sent()
    assert len(pipeline.extract(clips, tmp_path / "store", [*settings, "encoder.keep=frames"])) == 48
    assert server.bytes_sent() - before == sum(map(len, recordings.values()))
    order = pd.Series([clip.path for shard in work.shards for clip in shard.clips])
    assert len(work.shards) > 1 and order.ne(order.shift()).sum() == 3


def test_bad_objects_are_listed_and_equal_ones_have_one_key(server, top, settings, tmp_path, work):
    content = {
        "a.wav": wav(1),
        "copy/a.wav": wav(1),
        "b.wav": wav(1, 1),
        "text.wav": b"words",
        "empty.wav": b"",
    }
    server.files.pipe({f"{top}/{name}": one for name, one in content.items()})
    names = [*content, "gone.wav", "copy", "no/folder.wav"]
    clips = pd.DataFrame({"id": names, "path": [f"{top}/{name}" for name in names]})
    keys = with_keys(clips, tmp_path)["_key"]
    assert keys[0] == keys[1] != keys[2]
    pipeline.extract(clips, tmp_path / "store", [*settings, "data.max_bad_share=0.9"])
    assert dict(pd.read_csv(tmp_path / "store/v1/skipped.csv")[["id", "reason"]].to_numpy()) == {
        "text.wav": "the file is text, not audio",
        "empty.wav": "the file is empty",
        **dict.fromkeys(names[-3:], "No such object"),
    }


def test_any_name_leads_to_its_own_object(server, top, tmp_path):
    names = ["a b#1?x=2%20+.wav", "a::c.wav", "a", "c[1]*.wav", "ü.wav"]
    server.files.pipe({f"{top}/audio/{name}": wav(1 + at / 4) for at, name in enumerate(names)})
    paths = [f"../audio/{name}" for name in names[:-1]] + [rf"..\.\audio\{names[-1]}"]
    table = pd.DataFrame({"id": range(len(names)), "path": paths})
    server.files.pipe_file(f"{top}/lists/m.parquet", table.to_parquet())
    clips = read_manifest([located(f"{top}/lists/m.parquet")])
    assert (with_keys(clips, tmp_path)["_problem"] == "").all()
    assert [len(read_clip(located(url))) for url in clips["path"]] == [16_000 + 4000 * at for at in range(5)]


def test_a_table_and_a_folder_are_imported_from_the_bucket(top, uploaded, small_corpus, tmp_path):
    local = import_corpus("table", small_corpus, tmp_path / "local.csv")
    expected = local.manifest["path"].str.replace(str(small_corpus.parent), top).tolist()
    for root, options in (uploaded, {}), (local.path, {"audio": top}):
        remote = import_corpus("table", root, tmp_path / "remote.csv", **options)
        assert remote.manifest["path"].tolist() == expected
        assert remote.splits["hours"].tolist() == pytest.approx(local.splits["hours"].tolist(), rel=0.1)
    assert "Wrote" in evenvoice("import", "folder", top, "--out", tmp_path / "folder.csv")
    assert sorted(read_manifest([tmp_path / "folder.csv"])["path"]) == sorted(expected)


def test_an_index_enrols_a_manifest_in_the_bucket(top, uploaded, settings, tmp_path):
    encoder = next(one for one in settings if one.startswith("encoder.speaker=")).partition("=")[2]
    speaker_index.build(tmp_path / "index", uploaded, bits=16, encoder=encoder)
    assert speaker_index.search(tmp_path / "index", f"{top}/synthetic00", k=1)["query"].nunique() == 8


def test_a_refusal_ends_the_command_and_blames_no_clip(top, uploaded, settings, tmp_path, monkeypatch):
    clips = read_manifest([located(uploaded)])
    s3fs.S3FileSystem.clear_instance_cache()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    try:
        for manifest in uploaded, clips:
            with pytest.raises(UserError, match=f"Cannot read {top}.*credentials"):
                pipeline.extract(manifest, tmp_path / "store", settings)
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
    assert not (tmp_path / "store").exists()


def test_what_cannot_be_in_a_bucket_is_refused(top, uploaded, settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for attempt in (
        lambda: pipeline.run("demo", f"{top}/run", settings),
        lambda: pipeline.run("demo", "run", [*settings, f"store.path={top}"]),
        lambda: pipeline.extract(uploaded, top, settings),
        lambda: import_corpus("table", uploaded, f"{top}/m.csv"),
        lambda: import_corpus("iemocap", top, "m.csv"),
        lambda: speaker_index.build(top, uploaded),
    ):
        with pytest.raises(UserError, match=f"{top}.* must be on a disk"):
            attempt()
    assert not list(tmp_path.iterdir())
    with pytest.raises(UserError, match=f"Cannot read {top}/no.csv: No such file"):
        pipeline.extract(f"{top}/no.csv", "store", settings)
