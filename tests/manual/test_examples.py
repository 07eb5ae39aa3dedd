"""The manual's `sh` and `python` blocks run as written, a page at a time, in a folder of small stand-ins.

evenvoice prefers a file to a shipped space of the same name, and a folder to a model on the hub. That is how
the long examples get their small form, and run without Ray, whose start would take most of their time.
A comment above a block says why it cannot run here.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer
import yaml

from evenvoice.cli import app
from evenvoice.config.reading import SHIPPED
from evenvoice.config.space import Space, _all_keys, load_space
from evenvoice.corpora.demo import write_demo_corpus
from processes import BIN
from tiny_checkpoints import save_ecapa, save_hubert, save_whisper

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!--[^\n]*-->\n)?^```(sh|python|yaml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SMALL = {
    "emotion": {"epochs": 2, "lambdas": [0.5], "shares": [0.5], "scales": [0.5], "min_group_clips": 4},
    "codes": {"epochs": 2, "methods": ["lsh", "obae"], "bits": [120], "train_bits": [120]},
    "clustering": {"min_cluster_size": 4, "min_samples": 1},
}
NEEDS_RAY = {"tuning.md"}


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def script(page):
    blocks = [(kind, text) for excuse, kind, text in BLOCK.findall(page.read_text()) if not excuse]
    lines = [
        text if kind == "sh" else f"python - <<'END'\n{text}END" for kind, text in blocks if kind != "yaml"
    ]
    # tests/deploy runs this page's commands against an API server.
    return "" if page.name == "kubernetes.md" else "\n".join(lines)


def write_small_spaces(folder, on_ray=False):
    for shipped in SHIPPED.glob("*.yaml"):
        space = yaml.safe_load(shipped.read_text()) | {"seeds": [0]} | ({} if on_ray else {"ray": None})
        space |= {name: space.get(name, {}) | small for name, small in SMALL.items()}
        space["emotion"].setdefault("variants", ["baseline", "fair_speaker", "calibrated"])
        (folder / shipped.stem).write_text(yaml.safe_dump(space))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs commands in a folder. All pages share a feature store, so that each clip is encoded once."""
    environment = os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
    }

    def run_in(folder, commands):
        done = subprocess.run(
            ["bash", "-euxc", commands], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr and "Warning" not in done.stderr, done.stderr

    return run_in


@pytest.fixture(scope="module")
def crema_d(shared, tmp_path_factory):
    """Its first actors, in its published layout."""
    folder = tmp_path_factory.mktemp("crema-d")
    subprocess.run([sys.executable, shared / "tools/unpack-crema-d", folder, "12"], check=True)
    return folder


@pytest.fixture(scope="module")
def stand_ins(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_small_spaces(folder)
    save_hubert(folder / "facebook/hubert-base-ls960")
    save_ecapa(folder / "speechbrain/spkrec-ecapa-voxceleb")
    for size in "tiny", "base":
        save_whisper(folder / f"openai/whisper-{size}")
    manifest = write_demo_corpus(folder / "runs/demo/synthetic-corpus", speakers=12, clips_each=8)
    run(folder, f"evenvoice run demo --out runs/demo data.manifest={manifest}")

    shutil.copytree(manifest.parent, folder / "clips", ignore=shutil.ignore_patterns("*.csv"))
    clips = pd.read_csv(manifest).assign(path=lambda clips: "clips/" + clips["path"])
    clips.to_csv(folder / "clips.csv", index=False)
    clips.query("split == 'test'").to_csv(folder / "other.csv", index=False)
    ratings = clips[["path", "speaker", "gender"]].assign(valence=(4 + 3 * clips["valence"]).round(1))
    ratings.assign(path=ratings["path"].str.removeprefix("clips/")).to_excel(
        folder / "ratings.xlsx", index=False
    )
    shutil.copy(folder / clips["path"][0], folder / "new.wav")
    for name in "predictions", "baseline", "ours-0", "ours-1", "base-0", "base-1":
        shutil.copy(folder / "runs/demo/predictions/baseline-seed0.csv", folder / f"{name}.csv")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(script, PAGES)), ids=name_of)
def test_a_pages_examples_run(page, run, stand_ins, tmp_path, request):
    folder = shutil.copytree(stand_ins, tmp_path / "user")
    write_small_spaces(folder, on_ray=page.name in NEEDS_RAY)
    if "--out predictions.csv" in script(page):
        (folder / "predictions.csv").unlink()  # The stand-in is a sweep's table, which `predict` spares.
    if "CREMA-D --out" in script(page):
        (folder / "CREMA-D").symlink_to(request.getfixturevalue("crema_d"))
        for embeddings in (request.getfixturevalue("shared") / "data/embeddings").glob("*.npz"):
            (folder / embeddings.name).symlink_to(embeddings)
    run(folder, script(page))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_other_commands_parse_and_its_spaces_load(page, tmp_path):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"^ *evenvoice (.*)", text.replace("\nevenvoice ", "\n"), re.MULTILINE):
        if "[" not in line:
            command, words = typer.main.get_command(app), shlex.split(line, comments=True)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            given = command.make_context("evenvoice", words).params
            if "space" in given:
                load_space(given["space"], ["data.manifest=any"], given["overrides"] or ())
    for _, kind, block in BLOCK.findall(text):
        if kind == "yaml":
            (tmp_path / "space.yaml").write_text(block)
            load_space(tmp_path / "space.yaml")


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=name_of)
def test_a_pages_links_and_keys_exist(page):
    for target, anchor in links(page):
        assert target.exists(), target
        assert not anchor or anchor in anchors(target), f"{target.name}#{anchor}"
    keys = re.findall(rf"`((?:{'|'.join(Space.model_fields)})\.[a-z_]+)[`=]", page.read_text())
    assert set(keys) <= set(_all_keys())


def test_the_contents_lead_to_every_page():
    contents = CHECKOUT / "docs/README.md"
    assert set(PAGES) - {target for target, _ in links(contents)} <= {contents, CHECKOUT / "README.md"}


def test_the_pages_that_the_code_names_exist():
    source = "".join(path.read_text() for path in (CHECKOUT / "platform").rglob("*.py"))
    named = re.findall(r"\bdocs/[\w-]+\.md", source)
    assert named and [page for page in named if not (CHECKOUT / page).exists()] == []
