import sys
import threading

import av
import numpy as np
import pytest
import soundfile

from evenvoice.corpora.audio import SAMPLE_RATE, BadClip, exact_seconds, header_seconds, read_clip
from evenvoice.corpora.mp3_frames import excerpt_of, survey
from evenvoice.errors import UserError
from m4a_files import write_m4a, write_track

NOISE = np.random.default_rng(0).normal(0, 0.1, SAMPLE_RATE)
PAUSE = np.r_[np.zeros(4000), 0.1 * np.sin(np.arange(12_000) / 9)]
COVER = b"ID3\x03\0\0\0\x10\0\0" + bytes(1 << 18)


def glide(rate, seconds):
    """No two parts are alike, so a segment from the wrong place shows."""
    time = np.arange(round(rate * seconds)) / rate
    return 0.3 * np.sin(2 * np.pi * (200 + 150 * time) * time)


def distance(clip, expected):
    return np.linalg.norm(clip - expected) / np.linalg.norm(expected)


def write_untagged_mp3(path, wave, before=b"", after=b""):
    """Variable rate. Returns the samples by which the tag would have had the start trimmed."""
    soundfile.write(path, wave, SAMPLE_RATE, format="MP3", bitrate_mode="VARIABLE", compression_level=0.2)
    content = path.read_bytes()
    path.write_bytes(before + content[content.index(b"\xff\xf3", 200) :] + after)
    assert b"Xing" in content and b"Xing" not in path.read_bytes()
    return 1105


@pytest.fixture
def path(tmp_path):
    return tmp_path / "clip"


@pytest.mark.parametrize("opening", [NOISE, PAUSE], ids=["guessed short", "guessed long"])
@pytest.mark.parametrize(
    ("before", "after"),
    [(b"", b""), (COVER, b"TAG" + bytes(125)), (b"", bytes(3000))],
    ids=["bare", "tags", "junk"],
)
def test_an_mp3_without_a_length_tag_is_read_to_its_end(path, opening, before, after):
    ending = glide(SAMPLE_RATE, 4)
    delay = write_untagged_mp3(path, np.r_[opening, ending], before, after)
    threads = threading.active_count()
    clip = read_clip(path)
    assert 5 <= len(clip) / SAMPLE_RATE < 5.2
    assert distance(clip[delay + SAMPLE_RATE :][: len(ending)], ending) < 0.1
    for start, end in (0, 0.5), (0.5, 1.25), (1.5, 2), (4, 5), (4.5, None):
        part = clip[int(start * SAMPLE_RATE) : end and int(end * SAMPLE_RATE)]
        np.testing.assert_allclose(read_clip(path, start, end), part, atol=1e-3)
    with pytest.raises(BadClip, match=r"not within the file's 5\.076 s"):
        read_clip(path, 5, 6)
    assert header_seconds(path)[1]
    assert threading.active_count() == threads


def test_an_untagged_mp3_with_a_hole_is_bad_but_a_picture_at_its_end_is_no_hole(path):
    write_untagged_mp3(path, np.tile(NOISE, 20))
    content = path.read_bytes()
    path.write_bytes(content + b"APETAGEX" + bytes(2000) + np.random.default_rng(0).bytes(200_000))
    assert len(read_clip(path)) // SAMPLE_RATE == 20
    path.write_bytes(content[:20_000] + bytes(4096) + content[24_096:])
    with pytest.raises(BadClip, match="damaged"):
        read_clip(path)


def test_an_mp3_has_no_gap_at_a_segments_start_or_between_blocks(path):
    soundfile.write(path, np.tile(glide(SAMPLE_RATE, 4), 9), SAMPLE_RATE, format="MP3")
    at_once, _ = soundfile.read(path)
    np.testing.assert_allclose(read_clip(path), at_once, atol=1e-3)
    np.testing.assert_allclose(read_clip(path, 5.5, 7), at_once[88_000:112_000], atol=1e-3)


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
@pytest.mark.parametrize("is_tagged", [True, False])
def test_an_mp3s_segment_is_decoded_from_an_excerpt_and_is_part_of_the_whole(path, rate, mode, is_tagged):
    rng = np.random.default_rng(0)
    wave = np.r_[rng.normal(0, 0.2, rate), np.tile(glide(rate, 4), 10)]
    soundfile.write(path, wave, rate, format="MP3", bitrate_mode=mode, compression_level=0.3)
    content = path.read_bytes()
    if not is_tagged:
        content = content[content.index(content[:2], 100) :]
    path.write_bytes(COVER + content)
    assert header_seconds(path)[1] != is_tagged
    assert len(excerpt_of(path, rate, 30 * rate, 31 * rate, is_tagged)[0].getvalue()) < len(content) / 2

    whole, starts = read_clip(path), [*rng.integers(1, 39, 6), 39]
    parts = [read_clip(path, start, start + 2) for start in starts]
    for start, part in zip(starts, parts, strict=True):
        # The resampler's filter rings at a segment's ends.
        expected = whole[start * SAMPLE_RATE :][: len(part)]
        np.testing.assert_allclose(part[500:-500], expected[500:-500], atol=1e-4)
        np.testing.assert_array_equal(read_clip(path, start, start + 2), part)


@pytest.mark.parametrize("between", [b"", b"TAG" + bytes(125) + COVER], ids=["bare", "tags"])
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_joined_mp3_files_are_not_cut_to_their_first(path, between, rate):
    parts = []
    for own in SAMPLE_RATE, rate:
        soundfile.write(path, glide(own, 2), own, format="MP3")
        parts.append(path.read_bytes())
    path.write_bytes(between.join(parts))
    with pytest.raises(BadClip, match="as joined MP3 files do"):
        read_clip(path)


@pytest.mark.parametrize("tag", [b"TAG" + bytes(125), COVER], ids=["ID3v1", "ID3v2"])
def test_an_mp3s_segment_is_found_beyond_a_tag_between_its_frames(path, tag):
    soundfile.write(path, np.tile(glide(SAMPLE_RATE, 4), 9), SAMPLE_RATE, format="MP3")
    expected, content = read_clip(path, 29, 31), path.read_bytes()
    marks = survey(path).marks
    path.write_bytes(content[: marks[3]] + tag + content[marks[3] :])
    assert len(survey(path).marks) == len(marks)
    np.testing.assert_allclose(read_clip(path, 29, 31), expected, atol=1e-4)


def test_a_tagged_mp3_with_a_cover_has_its_exact_length(path):
    soundfile.write(path, NOISE, SAMPLE_RATE, format="MP3")
    path.write_bytes(COVER + path.read_bytes())
    assert header_seconds(path) == (1, False)
    assert len(read_clip(path)) == SAMPLE_RATE


@pytest.mark.parametrize(("rate", "codec"), [(16_000, "aac"), (44_100, "aac"), (48_000, "alac")])
def test_m4a_gives_the_same_mono_clip_and_segments(path, rate, codec):
    write_m4a(path, np.outer(glide(rate, 3), [1.5, 0.5]), rate, codec)
    clean = glide(SAMPLE_RATE, 3)
    assert header_seconds(path) == (3, False)
    whole = read_clip(path)
    assert distance(whole, clean) < 0.1
    assert distance(read_clip(path, 0.1, 0.5), whole[1600:8000]) < 0.02
    assert distance(read_clip(path, 2.25), whole[36_000:]) < 0.02


@pytest.mark.parametrize("text", [b"Lavf", b"SoundHandler"], ids=["of the file", "of the track"])
def test_m4a_metadata_need_not_be_utf8(path, text):
    write_m4a(path, NOISE[:, None], SAMPLE_RATE)
    clean, content = read_clip(path), path.read_bytes()
    assert text in content
    path.write_bytes(content.replace(text, b"\xe9\xff" + text[2:]))
    np.testing.assert_array_equal(read_clip(path), clean)


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_a_truncated_m4a_is_bad(path, options):
    write_m4a(path, np.tile(NOISE, 4)[:, None], SAMPLE_RATE, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadClip, match="truncated"):
        read_clip(path)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("webm", "libopus", {}),
        ("webm", "libopus", {"live": "1"}),
        ("matroska", "flac", {}),
        ("ogg", "flac", {}),
        ("adts", "aac", {"write_id3v2": "1"}),
        ("ac3", "ac3", {}),
        ("asf", "wmav2", {}),
        ("avi", "mp2", {}),
        ("wv", "wavpack", {}),
        ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov", "frag_duration": "500000"}),
    ],
)
def test_other_containers_give_the_clip_and_its_segments(path, container, codec, options):
    write_track(path, np.outer(glide(48_000, 5), [1.5, 0.5]), 48_000, container, codec, options)
    whole, clean = read_clip(path), glide(SAMPLE_RATE, 5)[8000:-8000]
    assert exact_seconds(path) == pytest.approx(5, abs=0.06)
    assert header_seconds(path)[0] == pytest.approx(5, rel=0.2)
    # Some containers do not record their codec's delay, which is no whole number of samples.
    delay = np.correlate(whole[7000 : 9000 + len(clean)], clean).argmax()
    assert distance(whole[7000 + delay :][: len(clean)], clean) < 0.2
    for start in 0.5, 2.25, 3.5:
        part = whole[int(start * SAMPLE_RATE) :][:SAMPLE_RATE]
        assert distance(read_clip(path, start, start + 1), part) < 0.03
    assert distance(read_clip(path, 4), whole[64_000:]) < 0.03


def test_a_truncated_webm_is_bad(path):
    write_track(path, glide(48_000, 5)[:, None], 48_000, "webm", "libopus", {})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadClip, match="truncated"):
        read_clip(path)


def test_a_video_without_sound_is_bad(path):
    with av.open(str(path), "w", format="mp4") as video:
        stream = video.add_stream("mpeg4", rate=25, width=16, height=16)
        video.mux([*stream.encode(av.VideoFrame(16, 16, "yuv420p")), *stream.encode()])
    with pytest.raises(BadClip, match="no sound track"):
        read_clip(path)


def test_m4a_without_pyav_is_no_fault_of_the_clip(path, monkeypatch):
    write_m4a(path, NOISE[:, None], SAMPLE_RATE)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UserError, match="pip install av"):
        read_clip(path)
