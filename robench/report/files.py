"""Writing a whole report into a folder."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from robench.report import sheets
from robench.report.choosing import View, choose
from robench.report.escaping import csv
from robench.report.figures import draw, report_figures
from robench.report.loading import load_runs
from robench.report.markup import latex_tables, markdown_tables
from robench.report.methods import methods_bib, methods_tex, paragraphs
from robench.report.page import page
from robench.report.study import RunGroup, arrange, principal
from robench.report.tables import appendix_tables, class_tables, main_tables
from robench.store import Run, refuse_foreign, write_files

ATTEMPTS = 3  # a job that is still adding records will write its own report
ALWAYS = [
    *("summary.csv", "area.csv", "comparisons.csv", "methods.tex", "methods.bib", "report.html"),
    *(f"{stem}.{kind}" for stem in ("table", "per_class") for kind in ("csv", "md", "tex")),
    *("accuracy.png", "accuracy.pdf", "appendix.tex", "appendix.md", "rows.csv"),
]
SOMETIMES = re.compile(r"(transfer|queries|targeted_success|attacks_\w*)\.(csv|png|pdf)")


def check_destination(out: str | Path) -> None:
    """Refuse, before any work, a folder in which a report would overwrite the user's files."""
    refuse_foreign(out, ALWAYS)


def refresh_report(
    folders: Sequence[str | Path], out: str | Path, view: View | None = None
) -> list[Run]:
    """Report these folders' runs, again if a job that shares one has added to it meanwhile."""

    def stored() -> set[Path]:
        return {path for one in folders for path in Path(one).expanduser().glob("records/*/[!.]*")}

    for _ in range(ATTEMPTS):
        before, runs = stored(), load_runs(folders)
        write_report(runs, out, view)
        if stored() == before:
            break
    return runs


def write_report(runs: Sequence[Run], out: str | Path, view: View | None = None) -> None:
    """Write every file that applies, and remove those of an earlier report that no longer do."""
    check_destination(out)
    view = view or View()
    files = _contents(choose(arrange(runs), view), view, None)
    write_files(out, files, replaces=SOMETIMES.fullmatch)


def _contents(
    groups: list[RunGroup], view: View, corruptions: pd.DataFrame | None
) -> dict[str, bytes | str]:
    from robench.report.drawing import render

    figures = list(report_figures(groups, view.x))
    main, classes = main_tables(groups, corruptions), class_tables(groups)
    appendix, methods = appendix_tables(groups) + classes, paragraphs(principal(groups))
    files: dict[str, bytes | str] = {
        "summary.csv": csv(sheets.summary(groups)),
        "table.csv": csv(sheets.table(groups)),
        "rows.csv": csv(sheets.rows(groups)),
        "table.md": markdown_tables(main),
        "table.tex": latex_tables(main, intervals=False),
        "appendix.md": markdown_tables(appendix),
        "appendix.tex": latex_tables(appendix, "tab:robench-appendix-"),
        "area.csv": csv(sheets.area(groups)),
        "per_class.csv": csv(sheets.per_class(groups)),
        "per_class.md": markdown_tables(classes),
        "per_class.tex": latex_tables(classes),
        "comparisons.csv": csv(sheets.comparisons(groups)),
        "methods.tex": methods_tex(methods),
        "methods.bib": methods_bib(methods),
    }
    if any(group.transfers for group in groups):
        files["transfer.csv"] = csv(sheets.transfer(groups))
    pictures = []
    for stem, panels in figures:
        figure = draw(panels)
        files[f"{stem}.png"] = png = render(figure, "png")
        files[f"{stem}.pdf"] = render(figure, "pdf")
        pictures.append((stem, png, " ".join(panel.caption for panel in panels)))
    files["report.html"] = page(groups, main, appendix, pictures, methods, view.gallery)
    return files
