"""Writing a whole report into a folder."""

import re
from collections.abc import Sequence
from pathlib import Path

from robench.report import sheets
from robench.report.escaping import csv
from robench.report.figures import report_figures
from robench.report.loading import load_runs
from robench.report.markup import latex_tables, markdown_tables
from robench.report.methods import methods_bib, methods_tex, paragraphs
from robench.report.page import page
from robench.report.study import RunGroup, arrange
from robench.report.tables import class_tables, result_tables
from robench.store import Run, refuse_foreign, write_files

ATTEMPTS = 3  # a job that is still adding records will write its own report
ALWAYS = [
    *("summary.csv", "area.csv", "comparisons.csv", "methods.tex", "methods.bib", "report.html"),
    *(f"{stem}.{kind}" for stem in ("table", "per_class") for kind in ("csv", "md", "tex")),
    *("accuracy.png", "accuracy.pdf"),
]
SOMETIMES = re.compile(r"(transfer|targeted_success|attacks_\w*)\.(csv|png|pdf)")


def check_destination(out: str | Path) -> None:
    """Refuse, before any work, a folder in which a report would overwrite the user's files."""
    refuse_foreign(out, ALWAYS)


def refresh_report(
    folders: Sequence[str | Path], out: str | Path, gallery: bool = True
) -> list[Run]:
    """Report these folders' runs, again if a job that shares one has added to it meanwhile."""

    def stored() -> set[Path]:
        return {path for one in folders for path in Path(one).expanduser().glob("records/*/[!.]*")}

    for _ in range(ATTEMPTS):
        before, runs = stored(), load_runs(folders)
        write_report(runs, out, gallery)
        if stored() == before:
            break
    return runs


def write_report(runs: Sequence[Run], out: str | Path, gallery: bool = True) -> None:
    """Write every file that applies, and remove those of an earlier report that no longer do."""
    check_destination(out)
    write_files(out, _contents(arrange(runs), gallery), replaces=SOMETIMES.fullmatch)


def _contents(groups: list[RunGroup], gallery: bool) -> dict[str, bytes | str]:
    from robench.report.drawing import render

    results, classes = result_tables(groups), class_tables(groups)
    methods, comparisons = paragraphs(groups), sheets.comparisons(groups)
    files: dict[str, bytes | str] = {
        "summary.csv": csv(sheets.summary(groups)),
        "table.csv": csv(sheets.table(groups)),
        "table.md": markdown_tables(results),
        "table.tex": latex_tables(results),
        "area.csv": csv(sheets.area(groups)),
        "per_class.csv": csv(sheets.per_class(groups)),
        "per_class.md": markdown_tables(classes),
        "per_class.tex": latex_tables(classes),
        "comparisons.csv": csv(comparisons),
        "methods.tex": methods_tex(methods),
        "methods.bib": methods_bib(methods),
    }
    if any(group.transfers for group in groups):
        files["transfer.csv"] = csv(sheets.transfer(groups))
    pictures = {}
    for stem, figure in report_figures(groups):
        files[f"{stem}.png"] = pictures[stem] = render(figure, "png")
        files[f"{stem}.pdf"] = render(figure, "pdf")
    files["report.html"] = page(groups, results + classes, comparisons, pictures, methods, gallery)
    return files
