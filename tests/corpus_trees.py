"""Small invented corpora in the published layouts, with their quirks. Every clip is different noise."""

import zlib

import numpy as np
import soundfile

from m4a_files import write_m4a

SECONDS = 0.125
MSP_HEADER = "FileName,EmoClass,EmoAct,EmoVal,EmoDom,SpkrID,Gender,Split_Set"


def write_clip(path, seconds=SECONDS):
    path.parent.mkdir(parents=True, exist_ok=True)
    wave = np.random.default_rng(zlib.crc32(bytes(path))).normal(0, 0.1, round(16_000 * seconds))
    if path.suffix == ".m4a":
        write_m4a(path, wave[:, None], 16_000)
    else:
        soundfile.write(path, wave, 16_000)
    return path


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def msp_podcast(root, labels="Labels/labels_consensus.csv", valid="Development"):
    """Eight speakers with 32 clips each, one with 31, two unknown clips, and one of Test3."""
    splits = ["Train"] * 4 + [valid] * 2 + ["Test1", "Test2"]
    speakers = [(at + 1, ["Female", "Male"][at % 2], split, 32) for at, split in enumerate(splits)]
    speakers[1] = (2, "Unknown", "Train", 32)
    speakers[2] = (3, "Male", "Train", 32)
    rows = []
    for speaker, gender, split, clips in [
        *speakers,
        (9, "Male", "Train", 31),
        ("Unknown", "Unknown", "Test2", 2),
    ]:
        for clip in range(clips):
            name = f"MSP-PODCAST_{len(rows) // 32:04d}_{len(rows) % 32:04d}.wav"
            write_clip(root / "Audios" / name)
            ratings = f"{7 - clip % 7:.6f},{1 + clip % 5:.6f},{4 + clip % 2 / 2:.6f}"
            rows.append(f"{name},{'XN'[clip % 2]},{ratings},{speaker},{gender},{split}")
    write_clip(root / "Audios/MSP-PODCAST_test3_0001.wav")
    write_lines(root / labels, MSP_HEADER, *rows)
    return root


def iemocap(root, turns=12):
    """Five sessions of two dialogues, in each of which both speakers have `turns` turns."""
    for number in range(1, 6):
        session = root / f"Session{number}"
        evaluations = session / "dialog/EmoEvaluation"
        for dialogue in f"Ses0{number}F_impro09", f"Ses0{number}M_script01_1b":
            lines = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]", ""]
            for turn in range(turns):
                for sex in "FM":
                    name = f"{dialogue}_{sex}{turn:03d}"
                    write_clip(session / f"sentences/wav/{dialogue}/{name}.wav")
                    ratings = f"{1 + turn % 5:.4f}, {2 + turn % 4 / 2:.4f}, {(0.5, 5.5, 3)[min(turn, 2)]:.4f}"
                    lines += [f"[{turn}.34 - {turn}.67]\t{name}\t{('xxx', 'fru')[turn % 2]}\t[{ratings}]"]
                    lines += ["C-E2:\tNeutral;\t()", "A-E3:\tval 3; act 2; dom  2;\t()", ""]
            write_lines(evaluations / f"{dialogue}.txt", *lines)
            write_lines(evaluations / f"Attribute/{dialogue}_e3_atr.txt", *lines)
            (evaluations / f"._{dialogue}.txt").write_bytes(b"\0\5\x16\7")
    return root


def voxceleb(root, version, suffix="wav"):
    """Six dev speakers and two test speakers, each with three videos of four clips."""
    speakers = [f"id{10_001 + at if version == 1 else 12 + at:05d}" for at in range(8)]
    meta, listed = [], []
    for at, speaker in enumerate(speakers):
        part, gender = "dev" if at < 6 else "test", "fm"[at % 2]
        for split, video in enumerate(["-a_b-0dE9xk", "_1zcIwhmde-", "id10001_abc"], 1):
            for clip in range(1, 5):
                name = f"{speaker}/{video}/{clip:05d}.{suffix}"
                write_clip(root / ("wav" if version == 1 else f"{part}/aac") / name)
                listed.append(f"{split} {name}")
        meta += [
            f"{speaker}\tA._B\t{gender}\tUSA\t{part}"
            if version == 1
            else f"{speaker} ,n0{at} ,{gender} ,{part} "
        ]
    if version == 1:
        write_lines(root / "vox1_meta.csv", "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet", *meta)
        write_lines(root / "iden_split.txt", *listed)
        write_lines(root / "veri_test.txt", *(f"1 {listed[at][2:]} {listed[at - 1][2:]}" for at in (-1, -13)))
    else:
        write_lines(root / "vox2_meta.csv", "VoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set ", *meta)
    return root


def cn_celeb(root):
    """Four dev speakers, two enrolled ones and one who has only test clips. CN-Celeb2 has two more."""
    first, second = root / "CN-Celeb_flac", root / "CN-Celeb2_flac"
    dev, evaluated, others = (
        [f"id0000{at}" for at in range(4)],
        ["id00800", "id00801", "id00802"],
        ["id10000", "id10001"],
    )
    names = [f"{genre}-01-00{clip}" for genre in ("singing", "live_broadcast") for clip in (1, 2)]
    for top, speakers in (first, dev + evaluated), (second, others):
        for speaker in speakers:
            for name in names:
                write_clip(top / f"data/{speaker}/{name}.flac")
    enrolled = [f"enroll/{speaker}-enroll" for speaker in evaluated[:2]]
    queries = [f"test/{speaker}-{name}" for speaker in evaluated for name in names]
    for name in enrolled + queries:
        write_clip(first / f"eval/{name}.flac")
    write_lines(first / "dev/dev.lst", *dev)
    write_lines(second / "spk.lst", *others)
    write_lines(first / "eval/lists/enroll.lst", *(f"{name[7:]} {name}.wav" for name in enrolled))
    write_lines(first / "eval/lists/test.lst", *(f"{name}.wav" for name in queries))
    write_lines(
        first / "eval/lists/trials.lst",
        *(f"id00800-enroll {name}.wav {int('800' in name)}" for name in queries),
    )
    return root
