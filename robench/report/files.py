"""Writing a whole report into a folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robench.report import sheets
from robench.report.choosing import View, choose
from robench.report.corruptions import Corruptions, tally
from robench.report.escaping import csv
from robench.report.figures import draw, report_figures
from robench.report.loading import load
from robench.report.markup import latex_tables, markdown_tables
from robench.report.methods import corruption_paragraphs, methods_bib, methods_tex, paragraphs
from robench.report.page import page
from robench.report.study import RunGroup, arrange, principal
from robench.report.tables import appendix_tables, main_tables
from robench.report.tabulation import Table
from robench.store import Run, refuse_foreign, write_files

ATTEMPTS = 3  # a job that is still adding records will write its own report
ALWAYS = [
    *("summary.csv", "area.csv", "comparisons.csv", "methods.tex", "methods.bib", "report.html"),
    *(f"{stem}.{kind}" for stem in ("table", "per_class") for kind in ("csv", "md", "tex")),
    *("accuracy.png", "accuracy.pdf", "appendix.tex", "appendix.md", "rows.csv"),
]
SOMETIMES = re.compile(r"(transfer|queries|targeted_success|attacks_\w*|corruptions\w*)\.\w+")


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]
    groups: list[RunGroup]  # as chosen
    corruptions: Corruptions


def check_destination(out: str | Path) -> None:
    """Refuse, before any work, a folder in which a report would overwrite the user's files."""
    refuse_foreign(out, ALWAYS)


def refresh_report(
    folders: Sequence[str | Path], out: str | Path, view: View | None = None
) -> Report:
    """Report these folders' runs, again if a job that shares one has added to it meanwhile."""

    def stored() -> set[Path]:
        return {path for one in folders for path in Path(one).expanduser().glob("records/*/[!.]*")}

    for _ in range(ATTEMPTS):
        before, (runs, corruptions) = stored(), load(folders)
        report = write_report(runs, out, view, corruptions)
        if stored() == before:
            break
    return report


def write_report(
    runs: Sequence[Run],
    out: str | Path,
    view: View | None = None,
    corruptions: Corruptions | None = None,
) -> Report:
    """Write every file that applies, and remove those of an earlier report that no longer do."""
    check_destination(out)
    view, corruptions = view or View(), corruptions or tally([])
    groups = choose(arrange(runs), view) if runs or not corruptions else []
    files = corruptions.files()
    main, appendix = (
        (main_tables(groups, corruptions.means), appendix_tables(groups)) if groups else ([], [])
    )
    methods = paragraphs(principal(groups)) + corruption_paragraphs(corruptions.methods())
    files |= {"methods.tex": methods_tex(methods), "methods.bib": methods_bib(methods)}
    captions = {"corruptions": "Mean accuracy by severity."} if corruptions else {}
    if groups:
        drawn, more = _figures(groups, view.x)
        files, captions = files | drawn | _tables(groups, main, appendix), more | captions
    pictures = [(stem, files[f"{stem}.png"], caption) for stem, caption in captions.items()]
    main = main + corruptions.tables()
    files["report.html"] = page(groups, main, appendix, pictures, methods, view.gallery)
    write_files(out, files, replaces=lambda name: name in ALWAYS or SOMETIMES.fullmatch(name))
    return Report(runs, groups, corruptions)


def _figures(groups: list[RunGroup], x: str | None) -> tuple[dict[str, bytes], dict[str, str]]:
    """The files, and a caption for each stem."""
    from robench.report.drawing import render

    files, captions = dict[str, bytes](), {}
    for stem, panels in report_figures(groups, x):
        figure = draw(panels)
        files |= {f"{stem}.{kind}": render(figure, kind) for kind in ("png", "pdf")}
        captions[stem] = " ".join(panel.caption for panel in panels)
    return files, captions


def _tables(groups: list[RunGroup], main: list[Table], appendix: list[Table]) -> dict[str, str]:
    classes = [table for table in appendix if table.key == "classes"]
    files = {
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
    }
    if any(group.transfers for group in groups):
        files["transfer.csv"] = csv(sheets.transfer(groups))
    return files
