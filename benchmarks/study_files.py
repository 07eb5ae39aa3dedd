"""`evenvoice import` on a study's own files, and `extract` from a disk and from S3, each at two sizes.

    PYTHONPATH=tests python benchmarks/study_files.py [raters] [s3]

All data is synthetic. `raters` has five raters a clip, whose files are hard links. `s3` starts the tests'
server on loopback, so it shows the client's work and the bytes that move, and not a network's delay.
Its encoder is tiny, with random weights. Each command is timed whole, in a process of its own.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from importing import timed

COMMAND = ["-c", "from evenvoice.cli import main; main()"]
RATERS, CLIPS_A_SPEAKER = ["a", "b", "c", "d", "e"], 50


def raters(folder: Path, clips: int) -> None:
    random = np.random.default_rng(0)
    names = [f"de_{at // CLIPS_A_SPEAKER}_{at}.wav" for at in range(clips)]
    (audio := folder / "audio").mkdir()
    for at, name in enumerate(names):
        if at % 1000:
            os.link(audio / names[at - 1], audio / name)
        else:
            soundfile.write(audio / name, random.normal(0, 0.1, 16_000), 16_000)
    ratings = random.normal(random.normal(3, 0.7, (clips, 1)), 0.8, (clips, len(RATERS))).round().clip(1, 5)
    wide = pd.DataFrame(ratings, columns=RATERS).assign(file=names)
    wide.to_csv(folder / "columns.csv", index=False)
    wide.melt("file", var_name="judge", value_name="stress").to_csv(folder / "rows.csv", index=False)
    speakers = pd.DataFrame({"speaker": range(clips // CLIPS_A_SPEAKER)})
    speakers.assign(age=random.integers(20, 80, len(speakers))).to_csv(folder / "speakers.csv", index=False)
    common = ["--pattern", r"(?P<language>..)_(?P<speaker>\d+)", "--join", folder / "speakers.csv"]
    table = ["--audio", audio, "--scale", 1, 5, "--column"]
    for name, arguments in {
        "rater columns": ["table", folder / "columns.csv", *table, f"stress={','.join(RATERS)}"],
        "rater rows": ["table", folder / "rows.csv", *table, "rater=judge", "--target", "stress"],
        "folder": ["folder", audio],
    }.items():
        timed(
            f"{name}, {clips:,}", *COMMAND, "import", *arguments, *common, "--out", folder / f"{name}.out.csv"
        )


def s3(folder: Path, clips: int) -> None:
    from s3_server import s3_server
    from tiny_checkpoints import save_hubert

    random, audio = np.random.default_rng(0), folder / "audio"
    for at in range(clips):
        (own := audio / str(at // CLIPS_A_SPEAKER)).mkdir(parents=True, exist_ok=True)
        soundfile.write(own / f"{at}.wav", random.normal(0, 0.1, 16_000), 16_000)
    settings = [f"encoder.frames={save_hubert(folder / 'hubert')}", "encoder.speaker=none", "ray=none"]
    settings += ["encoder.precision=fp32", "emotion.length_penalty=0"]
    with s3_server(folder) as server:
        os.environ.update(server.variables)
        server.files.mkdir("corpus")
        server.files.put(f"{audio}/", "corpus/", recursive=True, batch_size=8)
        print(f"The audio has {sum(path.stat().st_size for path in audio.rglob('*.wav')) / 1e6:.1f} MB.")
        for place, root in ("disk", audio), ("S3", "s3://corpus"):
            manifest = folder / f"{place}.csv"
            extract = ["extract", manifest, "--out", folder / f"{place}-store", *settings]
            for name, arguments in {
                "import": ["import", "folder", root, "--out", manifest],
                "extract": extract,
                "again": extract,
            }.items():
                before = server.bytes_sent()
                timed(f"{name}, {place}, {clips:,}", *COMMAND, *arguments)
                if place == "S3":
                    print(f"  {(server.bytes_sent() - before) / 1e6:.1f} MB downloaded")


def main() -> None:
    for measure, sizes in (raters, (1000, 100_000)), (s3, (300, 3000)):
        for clips in sizes if measure.__name__ in sys.argv[1:] or not sys.argv[1:] else ():
            with tempfile.TemporaryDirectory() as folder:
                measure(Path(folder), clips)


if __name__ == "__main__":
    main()
