"""Writing a whole report into a folder."""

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
from robench.store import Run, write_atomically

ATTEMPTS = 3  # a job that is still adding records will write its own report
INDEX = ".report-files"  # what the last report wrote, so that nothing else is ever removed


def refresh_report(folders: Sequence[str | Path], out: str | Path) -> list[Run]:
    """Report these folders' runs, again if a job that shares one has added to it meanwhile."""

    def stored() -> set[Path]:
        return {path for one in folders for path in Path(one).expanduser().glob("records/*/[!.]*")}

    for _ in range(ATTEMPTS):
        before, runs = stored(), load_runs(folders)
        write_report(runs, out)
        if stored() == before:
            break
    return runs


def write_report(runs: Sequence[Run], out: str | Path) -> None:
    """Write every file that applies, and remove those of an earlier report that no longer do."""
    out, files = Path(out).expanduser(), _contents(arrange(runs))
    if (out / INDEX).is_file():
        stale = set((out / INDEX).read_text(encoding="utf-8").splitlines()) - set(files)
        for path in out.iterdir():
            if path.name in stale:
                path.unlink(missing_ok=True)
    write_atomically(out / INDEX, "\n".join(files) + "\n")
    for name, content in files.items():
        write_atomically(out / name, content)


def _contents(groups: list[RunGroup]) -> dict[str, bytes | str]:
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
    files["report.html"] = page(groups, results + classes, comparisons, pictures, methods)
    return files
