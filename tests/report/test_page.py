import base64
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest

from evenvoice.emotion.variants import VARIANTS
from evenvoice.report.exports import escape_latex
from evenvoice.report.figures import colour
from evenvoice.report.page import FILES, write_report
from evenvoice.report.terminal import summary

pytestmark = pytest.mark.filterwarnings("error")

MARKUP = "<script>alert(1)</script>"
FORMULA = "$\\x{$话\x1b"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())
        self.figures = [
            " ".join(ElementTree.fromstring(base64.b64decode(address.split(",")[1])).itertext())
            for address in self.addresses
            if address.startswith("data:image/svg+xml")
        ]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def awkward_names(clips):
    return clips.assign(speaker=FORMULA + clips["speaker"], **{MARKUP: clips["gender"] + MARKUP})


def without_voices(clips):
    return clips.drop(columns=["speaker", "cluster"])


@pytest.fixture(scope="module")
def folder(make_run):
    return make_run(edit=awkward_names)


@pytest.fixture(scope="module")
def page(folder):
    return Page(write_report(folder))


def test_the_page_stands_alone_with_every_figure(page):
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    for title in "shrunk more", "λ", "erases real", "mean label", "t-SNE", "main cluster", "bytes stored":
        assert any(title in figure for figure in page.figures)


def test_the_page_speaks_in_words(page):
    for words in (
        "This corpus is synthetic",
        "adversarial Beats shrinking",
        "calibrated* Beats shrinking",
        "fair_speaker Not shown to beat shrinking",
        "largest in emotion.lambdas for fair_speaker",
        "* Needs several clips",
        "by erasing real differences",
        "From 1, residual D is clearly above",
        "linear probe",
        "for 200 test queries, among 12 enrolled speakers",
    ):
        assert words in page.text


@pytest.mark.parametrize(
    ("term", "meaning"),
    [
        ("CCC", "concordance correlation coefficient ("),
        ("Residual D", " measures how much"),
        ("λ", " is the weight"),
        ("the fairness paper", ": Chou"),
        ("the ordered-codes paper", ": Wang"),
        ("pseudo-speaker", " is a cluster"),
    ],
)
def test_a_term_is_explained_where_it_first_stands(page, term, meaning):
    before, _, after = page.text.partition(term)
    assert before.endswith(meaning) or after.startswith(meaning)


def test_each_built_in_variant_has_a_colour_of_its_own():
    assert len(set(map(colour, VARIANTS))) == len(VARIANTS)


def test_the_page_gives_the_rule_that_chose_robust(make_run):
    folder = make_run(["baseline", "adversarial"], [0], codes=False, edit=without_voices)
    sweep = folder.read_sweep()
    for trial in sweep.trials:
        trial.params["variant"] = trial.name.replace("adversarial", "robust")
    folder.write_sweep(sweep)
    text = Page(write_report(folder)).text
    assert "λ is the weight" in text and "For robust it goes by residual D instead, and keeps 99%" in text


def test_no_paper_goes_unnamed(page):
    assert "the paper" not in page.text.lower()


def test_names_stay_text(folder, page):
    shown = "$\\x{$话\\x1bs"
    assert "script" not in page.tags
    assert f"By {MARKUP}" in page.text
    assert f"female{MARKUP}" in page.text
    assert shown in page.text
    assert sum(shown in figure for figure in page.figures) == 1
    assert summary(folder).replace("\n", "").isprintable()
    cells = pd.read_csv(folder.path / "table2.csv").select_dtypes("str").stack().dropna()
    assert not cells.str.match(r"[=+\-@]").any()


def test_latex_prints_every_special_character():
    assert (
        escape_latex("[a]_%&#$^~\n") == r"{[}a]\_\%\&\#\$\textasciicircum{}\textasciitilde{}\textbackslash{}n"
    )


def test_an_up_to_date_report_loads_no_plotting(folder, page):
    written = (folder.path / "report.html").stat().st_mtime_ns
    script = (
        "import sys, pathlib; from evenvoice.report.page import RunFolder, write_report;"
        "write_report(RunFolder(pathlib.Path(sys.argv[1])));"
        "print({'matplotlib', 'sklearn', 'torch', 'ray'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, folder.path]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"
    assert (folder.path / "report.html").stat().st_mtime_ns == written


def test_only_a_change_or_force_rewrites_it(make_run):
    folder = make_run(["baseline"], edit=without_voices)
    page = write_report(folder)
    first = page.read_text()
    (folder.path / "table2.tex").unlink()
    assert write_report(folder).read_text() == first
    assert (folder.path / "table2.tex").exists()

    page.write_text(first + "scribble")
    assert write_report(folder).read_text().endswith("scribble")
    assert write_report(folder, force=True).read_text() == first

    sweep = folder.read_sweep()
    sweep.trials = [trial for trial in sweep.trials if trial.kind == "codes"]
    folder.write_sweep(sweep)
    assert "Table 2" not in write_report(folder).read_text()
    assert [name for name in FILES if (folder.path / name).exists()] == ["report.html"]


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({"variants": []}, "Speaker search", "CCC"),
        ({"variants": ["baseline"], "failing": "baseline", "codes": False}, "2 of 2 trials failed", "CCC"),
        ({"variants": ["baseline", "fair_speaker"], "failing": "baseline"}, "There is no baseline", "beat"),
        (
            {"variants": ["baseline"], "seeds": [3], "edit": lambda clips: clips.drop(columns="speaker")},
            "D by pseudo-speaker",
            "mean of 1",
        ),
        (
            {
                "variants": ["baseline", "adversarial"],
                "edit": lambda clips: clips.drop(columns=["speaker", "cluster", "gender"]),
            },
            "resample clips",
            "beat",
        ),
        (
            {"variants": ["baseline"], "edit": lambda clips: clips.assign(speaker=clips["id"])},
            " gender",
            "beat",
        ),
    ],
    ids=["codes only", "all failed", "no baseline", "one seed, no ids", "no groups", "small speakers"],
)
def test_any_sweep_has_a_report(make_run, options, said, unsaid):
    folder = make_run(**options)
    for text in Page(write_report(folder)).text, summary(folder):
        assert said in text
        assert unsaid not in text
        assert "nan" not in text.lower().split()
