import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from evenvoice import speaker_index
from evenvoice.errors import UserError
from evenvoice.index.shard_set import Probe
from evenvoice.index.shards import Rows
from evenvoice.metrics.ranking import average_precision
from evenvoice.speaker_index import SpeakerIndex
from evenvoice.store.embeddings import Embeddings, read_embeddings
from evenvoice.store.vectors import unit_rows
from index.conftest import all_rows


def plain_scores(index, vectors):
    coder = index.contents.gallery.whitener
    decoded = coder.code.decode(all_rows(index).prints.codes)
    return coder.queries(unit_rows(vectors)) @ unit_rows(decoded).T


def top1(index, queries, **options):
    return (index.names(index.search(queries.vectors, 1, **options).rows[:, 0]) == queries.speakers).mean()


@pytest.fixture(scope="module")
def large(voices, training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("large") / "index"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rows, "MOST", 4000)
        return speaker_index.build(folder, voices(range(20_000), noise=0.2), training, bits=72)


@pytest.mark.parametrize(("bits", "speakers"), [(1, 70), (20, 64), (22, 1), (40, 129), (300, 65)])
def test_the_scan_finds_the_best_cosines_with_the_decoded_entries(voices, training, tmp_path, bits, speakers):
    index = speaker_index.build(tmp_path / "index", voices(range(speakers)), training, bits=bits)
    queries = voices(range(300), take=1).vectors
    expected = plain_scores(index, queries)
    for k in 1, 5, 1000:
        rows, scores = index.search(queries, k)
        assert rows.shape == (300, min(k, speakers))
        np.testing.assert_allclose(scores, -np.sort(-expected)[:, :k], atol=1e-3)
        np.testing.assert_allclose(scores, np.take_along_axis(expected, rows, axis=1), atol=1e-3)
        assert all(len(set(found)) == len(found) for found in rows)
    assert index.contents.gallery.shard(0).blocks.shape[1] == -(-bits // 8)


def test_the_scan_is_exact_across_stretches_and_for_a_single_query(large, voices):
    queries = voices(range(19_900, 20_100), take=1).vectors
    hits = large.search(queries, 3, mode="scan")
    np.testing.assert_allclose(hits.scores, -np.sort(-plain_scores(large, queries))[:, :3], atol=1e-4)
    np.testing.assert_array_equal(large.search(queries[7], 3, mode="scan").rows, hits.rows[7:8])


def test_a_probe_keeps_the_scans_accuracy_and_always_answers(large, voices):
    queries = voices(range(1000), take=1)
    assert top1(large, queries, mode="probe") >= top1(large, queries, mode="scan") - 0.01 > 0.9
    # Cells in a random order would find a twentieth of them.
    assert 0.4 < top1(large, queries, mode="probe", effort=0.05) < top1(large, queries, mode="probe")
    strangers = voices(range(25_000, 25_050)).vectors
    rows = large.search(strangers, 500, mode="probe", effort=1e-6).rows
    assert rows.min() >= 0
    assert all(len(set(found)) == 500 for found in rows)


@pytest.mark.parametrize("effort", [0.01, 0.2])
def test_a_probe_gives_a_query_the_same_hits_alone_as_among_others(large, voices, effort):
    gallery = large.contents.gallery
    tables = gallery.whitener.code.tables(
        gallery.whitener.queries(unit_rows(voices(range(19_850, 20_150)).vectors))
    )
    probe = Probe(gallery.prefix_stages, effort, 1.0, 0.8, 1)
    together = gallery.shard_set.search(tables, 3, probe)
    alone = [gallery.shard_set.search(table[None], 3, probe).rows[0] for table in tables]
    np.testing.assert_array_equal(alone, together.rows)


def test_a_probe_that_never_stops_early_is_the_scan(large, voices):
    strangers = replace(large.contents.strangers, gallery_sizes=np.zeros(1, int))
    patient, queries = SpeakerIndex(replace(large.contents, strangers=strangers)), voices(range(99)).vectors
    probed, scanned = (patient.search(queries, 5, mode=mode, effort=1) for mode in ("probe", "scan"))
    np.testing.assert_array_equal(probed.rows, scanned.rows)


def test_the_tree_answers_only_equal_codes(voices, training, tmp_path):
    gallery = voices(range(300))
    index = speaker_index.build(tmp_path / "index", gallery, training, bits=44)
    assert top1(index, gallery, mode="tree") == 1
    tree, scan = (index.search(gallery.vectors, 2, mode=mode) for mode in ("tree", "scan"))
    np.testing.assert_allclose(tree.scores[:, 0], scan.scores[:, 0], atol=1e-4)
    assert (tree.rows[:, 1] == -1).all()
    figures = speaker_index.evaluate(tmp_path / "index", voices(range(300), take=1), mode="tree")
    assert figures["top1"] <= figures["answered"] < 0.05


def test_rescoring_from_kept_vectors_mends_a_short_code(voices, training, tmp_path):
    gallery, queries = voices(range(300), clips=3), voices(range(300), take=1)
    plain = speaker_index.build(tmp_path / "plain", gallery, training, bits=12)
    kept = speaker_index.build(tmp_path / "kept", gallery, training, bits=12, keep_vectors=True)
    assert top1(plain, queries) < 0.8 < 0.97 < top1(kept, queries)
    assert (np.diff(kept.search(queries.vectors).scores) <= 0).all()


def test_the_order_of_enrolment_leaves_no_trace_even_among_ties(voices, training, tmp_path):
    clips, queries = voices(range(200)), voices(range(200), take=1)
    tables = []
    for name, rows in ("forward", slice(None)), ("backward", slice(None, None, -1)):
        speaker_index.build(tmp_path / name, clips.take(rows), training.take(rows), bits=4)
        tables.append(speaker_index.search(tmp_path / name, queries))
    assert tables[0].equals(tables[1])
    assert tables[0].groupby("query")["score"].nunique().min() == 1


@pytest.mark.parametrize("keep_vectors", [False, True])
def test_strangers_are_unknown_at_the_asked_rate(voices, training, tmp_path, keep_vectors):
    folder, strangers = tmp_path / "index", voices(range(10_000, 15_000))
    speaker_index.build(folder, voices(range(400), clips=3), training, bits=64, keep_vectors=keep_vectors)

    def answered(clips, rate):
        return speaker_index.search(folder, clips, 1, false_alarms=rate)["score"].notna().mean()

    assert answered(strangers, 0.05) == pytest.approx(0.05, abs=0.025)
    speaker_index.calibrate(folder, voices(range(20_000, 26_000)))
    assert answered(strangers, 0.01) == pytest.approx(0.01, abs=0.005)
    assert answered(voices(range(400), take=1), 0.01) > 0.8
    speaker_index.add(folder, voices(range(400, 2000), clips=3))
    assert 0.002 < answered(strangers, 0.01) < 0.02
    with pytest.raises(UserError, match="clips of 9999 or more people"):
        answered(strangers, 0.0001)


@pytest.mark.parametrize("keep_vectors", [False, True])
def test_a_pools_precision_is_that_of_the_scans_ranking(voices, training, tmp_path, keep_vectors):
    pool, enrolment = voices(range(20), clips=5, noise=1.5), voices(range(25), take=1)
    index = speaker_index.build(tmp_path, pool, training, bits=8, pool=True, keep_vectors=keep_vectors)
    rows, scores = index.search(enrolment.vectors[:20], len(index))
    relevant = [np.strings.startswith(index.names(rows[at]), f"take0-{at}-") for at in range(20)]
    expected = np.mean(list(map(average_precision, scores, relevant)))
    figures = speaker_index.evaluate(tmp_path, enrolment, pool)
    assert figures == {"mean_average_precision": pytest.approx(expected, abs=1e-4), "speakers": 20}


def test_a_pool_gives_back_an_enrolled_speakers_clips(voices, training, tmp_path):
    labelled, folder = voices(range(50), clips=6), tmp_path / "pool"
    speaker_index.build(folder, Embeddings(labelled.ids, labelled.vectors), training, bits=64)
    enrolment = voices(range(50), clips=3, take=1)
    hits = speaker_index.search(folder, enrolment, 6, by_speaker=True)
    assert set(hits.loc[hits["query"] == "speaker7", "speaker"]) == {f"take0-7-{clip}" for clip in range(6)}
    assert speaker_index.evaluate(folder, enrolment, labelled)["mean_average_precision"] > 0.95
    with pytest.raises(UserError, match="lacks 150 of the pool's 300 clips"):
        speaker_index.evaluate(folder, replace(enrolment, ids=labelled.ids[:150]))
    with pytest.raises(UserError, match="holds for single clips"):
        speaker_index.search(folder, enrolment, by_speaker=True, false_alarms=0.05)
    shuffled = replace(labelled, speakers=np.random.default_rng(0).permutation(labelled.speakers))
    assert speaker_index.evaluate(folder, enrolment, shuffled)["mean_average_precision"] < 0.15


@pytest.mark.parametrize("speakers", [1, 2, 5])
def test_a_few_speakers_need_no_training_set(voices, tmp_path, speakers):
    index = speaker_index.build(tmp_path / "index", voices(range(speakers)), bits=32)
    assert top1(index, voices(range(speakers), clips=10, take=1)) == 1


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_querys_scale_does_not_matter(enrolled, voices, scale):
    index, queries = SpeakerIndex.open(enrolled), voices(range(20), take=1).vectors
    np.testing.assert_array_equal(index.search(queries * np.float32(scale)).rows, index.search(queries).rows)


@pytest.mark.parametrize(
    ("queries", "options", "message"),
    [
        (np.ones((2, 31)), {}, "31 dimensions.*32"),
        (np.ones((3, 32)) * [[1], [np.nan], [1]], {}, "row 1 has a NaN"),
        (np.ones((3, 32)) * [[1], [1], [0]], {}, "row 2 is a zero vector"),
        (np.ones(32), {"k": 0}, "k is 0"),
        (np.ones(32), {"mode": "fast"}, "no search mode 'fast'"),
        (np.ones(32), {"effort": 0}, "effort is 0"),
        (np.ones(32), {"false_alarms": 1}, "false-alarm rate is 1"),
    ],
)
def test_a_bad_search_is_refused(enrolled, queries, options, message):
    with pytest.raises(UserError, match=message):
        SpeakerIndex.open(enrolled).search(queries, **options)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["", "+ssse3", "+avx2"])
def test_other_processors_give_the_same_hits(enrolled, tmp_path, features):
    if features and features not in pytest.importorskip("llvmlite.binding").get_host_cpu_features().flatten():
        pytest.skip(f"this processor lacks {features}")
    search = f"SpeakerIndex.open({str(enrolled)!r}).search(np.eye(32)).rows.tolist()"
    script = f"import numpy as np; from evenvoice.speaker_index import SpeakerIndex; print({search})"
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | target, text=True)
    assert printed.strip() == str(SpeakerIndex.open(enrolled).search(np.eye(32)).rows.tolist())


def test_speech_commands_at_40_bits(shared, tmp_path):
    clips = read_embeddings(shared / "data/embeddings/speech-commands.npz")
    assert len(speaker_index.build(tmp_path / "index", clips, bits=40)) == 402
    assert speaker_index.evaluate(tmp_path / "index", clips)["top1"] > 0.35
