"""The report's files in a run folder: report.html, and with emotion results table2.csv and table2.tex."""

from pathlib import Path

from evenvoice.report.contents import Report
from evenvoice.report.exports import flat_table, latex_table
from evenvoice.results.folder import RunFolder, Sweep
from evenvoice.results.outputs import REPORT
from evenvoice.store.atomic import write_text
from evenvoice.store.digests import digest, file_digest
from evenvoice.store.outputs import require_replaceable
from evenvoice.store.tables import write_csv

FILES = tuple(REPORT)
_STAMP_WITHIN_BYTES = 512


def write_report(folder: RunFolder, force: bool = False) -> Path:
    """Write the files, unless they are already this sweep's. Returns the page's path."""
    sweep = folder.read_sweep()
    page, csv, tex = (folder.path / name for name in FILES)
    if not force and page.exists():
        with page.open("rb") as file:
            if _stamp(folder, sweep).encode() in file.read(_STAMP_WITHIN_BYTES):
                return page
    require_replaceable({folder.path / name: layout for name, layout in REPORT.items()})
    # Imported late: matplotlib and scikit-learn take longer to load than a cached run takes in all.
    from evenvoice.report.document import render

    report = Report.of(folder)
    if results := report.results:
        write_csv(flat_table(results, sweep), csv)
        write_text(tex, latex_table(results, sweep))
    else:
        csv.unlink(missing_ok=True)
        tex.unlink(missing_ok=True)
    write_text(page, render(report, _stamp(folder, sweep)))
    return page


def _stamp(folder: RunFolder, sweep: Sweep) -> str:
    """Names what the page was made from, and the tables that were written with it."""
    paths = [folder.path / name for name in ("clips.parquet", "trials.csv", *FILES[1:])]
    digests = [file_digest(path) if path.exists() else None for path in paths]
    return digest(sweep.model_dump_json(), digests, *folder.attempt_notes())
