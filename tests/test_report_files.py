"""Reports from stores on disk, through the programs that read them."""

import io
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from robench.cli import run
from robench.report import (
    accuracy_figure,
    example_figure,
    load_runs,
    summarise,
    terminal_table,
    write_report,
)
from robench.spec.errors import RobenchError
from robench.store import Check, Example, Store, digest

make_runs = runpy.run_path(str(Path(__file__).parents[1] / "scripts/synthetic_runs.py"))[
    "make_runs"
]
AWKWARD = "a_b & <i>50%$"
NAMES = [AWKWARD, "[_é|ą 模 $x^{$\\ #~"]
FAILED = Check("softmax output", "fail", "Rows sum to 1.", "Return logits.")


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """One of everything, under awkward names."""
    folder = tmp_path_factory.mktemp("report")
    first, _ = make_runs(folder, NAMES, 3, 60, command="robench 'model=<script>'")
    make_runs(folder, NAMES[:1], 2, 60, attack="fmn", checks=[FAILED])
    make_runs(folder, NAMES, 3, 60, target="random")
    for name in NAMES:
        source = {"name": name, "hash": digest(name)}
        make_runs(folder, NAMES, 1, 60, attack="mifgsm", source=source, shared_space="32 pixels")
    clean = np.zeros((5, 7, 1))
    Store(folder).add_examples(first, [Example("0", clean, clean + 0.01, 1, 2, 3 / 255)])
    write_report(load_runs([folder]), folder)
    return folder


def test_every_table_and_text_carries_the_failed_check(report):
    paths = [path for kind in ("csv", "md", "tex", "html") for path in report.glob(f"*.{kind}")]
    assert len(paths) == 15
    for path in paths:
        text = " ".join(path.read_text(encoding="utf-8").split())
        assert "softmax output" in text, path.name
        advises = "Rows sum to 1. Next: Return logits." in text
        assert advises == (path.suffix in (".csv", ".html")), path.name


def test_figures_come_in_both_formats_without_type_3_fonts(report):
    stems = {path.stem for path in report.glob("*.png")}
    assert len(stems) == 5
    assert {"accuracy", "targeted_success", "transfer"} < stems
    for stem in stems:
        assert b"/Type3" not in (report / f"{stem}.pdf").read_bytes()


def test_names_survive_csv_and_markdown(report):
    assert list(pd.read_csv(report / "summary.csv")["model"].unique()) == NAMES
    assert r"| a_b \& \<i\>50%\$ \[unreliable\] |" in (report / "table.md").read_text("utf-8")


@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(report, tmp_path, packages):
    pdflatex = [program("pdflatex"), "-interaction=nonstopmode", "-halt-on-error", "paper"]
    for path in [*report.glob("*.tex"), report / "methods.bib"]:
        shutil.copy(path, tmp_path)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}\usepackage{{{packages}}}\begin{{document}}"
        r"\input{methods}\input{table}\input{appendix}\input{per_class}"
        r"\bibliographystyle{plain}\bibliography{methods}\end{document}"
    )
    for command in (pdflatex, [program("bibtex"), "paper"], pdflatex, pdflatex):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stdout
    assert b"undefined" not in done.stdout and b"multiply" not in done.stdout
    assert b"Overfull" not in done.stdout, done.stdout


def test_the_page_shows_names_as_text_in_a_browser(report, tmp_path):
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [program("chromium"), f"--user-data-dir={tmp_path}", *(f"--{one}" for one in flags)]
    page = subprocess.run(
        [*command, (report / "report.html").as_uri()],
        capture_output=True,
        check=True,
        encoding="utf-8",
        timeout=120,
    ).stdout
    assert "<th>a_b &amp; &lt;i&gt;50%$ [unreliable]</th>" in page
    assert "robench 'model=&lt;script&gt;'" in page
    assert "<i>" not in page
    assert "<script" not in page
    assert page.count(" src=") == page.count(' src="data:image/png') == 5 + 3
    assert page.count(" href=") == page.count(' href="#')


@pytest.mark.parametrize("how", ["run", "report"])
def test_without_a_gallery_the_page_holds_no_image_of_the_users(tmp_path, how):
    (manifest,) = make_runs(tmp_path, 1, 1, 10, environment={"gallery": how != "run"})
    clean = np.zeros((5, 7, 1))
    Store(tmp_path).add_examples(manifest, [Example("0", clean, clean + 0.01, 1, 2, 1 / 255)])
    assert run(["report", str(tmp_path), f"gallery={how != 'report'}"]) == 0
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 1


def test_only_the_reports_own_stale_files_go(tmp_path):
    make_runs(tmp_path / "targeted", 1, 1, 10, target="random")
    make_runs(tmp_path / "plain", 1, 1, 10)
    out = tmp_path / "out"
    write_report(load_runs([tmp_path / "targeted"]), out)
    assert (out / "targeted_success.png").exists()
    (out / "attacks_mine.png").write_text("mine")
    write_report(load_runs([tmp_path / "plain"]), out)
    assert {path.name for path in out.glob("*.png")} == {"accuracy.png", "attacks_mine.png"}


def test_runs_are_found_below_and_counted_once(tmp_path):
    make_runs(tmp_path / "0", 2, 2, 10)
    make_runs(tmp_path / "1", 1, 1, 10, checks=[FAILED])
    summary = summarise(load_runs([tmp_path, tmp_path / "0"]))
    assert summary["reliable"].tolist() == [False, False, True, True]
    with pytest.raises(RobenchError, match="no runs in"):
        load_runs([tmp_path, tmp_path / "typo"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "fields", [{}, {"target": "random"}, {"source": {"name": "b", "hash": "b"}}], ids=str
)
def test_a_run_without_records_is_partial(tmp_path, fields):
    make_runs(tmp_path, 1, 2, 10, attack="fmn", **fields)
    shutil.rmtree(tmp_path / "records")
    runs = load_runs([tmp_path])
    write_report(runs, tmp_path)
    assert "[partial]" in terminal_table(runs)
    table = pd.read_csv(tmp_path / "table.csv")
    assert table["accuracy"].isna().all()
    assert not table["complete"].any()


def test_radius_zero_alone_gives_clean_accuracy(tmp_path):
    make_runs(tmp_path, 2, [0.0], 50)
    write_report(load_runs([tmp_path]), tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary["accuracy"].tolist() == summary["clean_accuracy"].tolist()
    assert len(summary) == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stem", ["m", "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k_模_"])
def test_twelve_models_differ_without_colour_and_fit_the_figure(tmp_path, stem):
    make_runs(tmp_path, [f"_{stem}{index}" for index in range(12)], 2, 10)
    runs = load_runs([tmp_path])
    runs[0] = replace(runs[0], manifest=replace(runs[0].manifest, checks=[FAILED]))
    figure = accuracy_figure(runs)
    axes = figure.axes[0]
    assert len({line.get_marker() for line in axes.lines}) == 12
    assert axes.get_legend().get_texts()[0].get_text().endswith("[unreliable]")
    drawn = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
    assert (drawn.min >= 0).all()
    assert (drawn.max <= figure.get_size_inches()).all()
    assert not axes.get_legend().get_window_extent().overlaps(figure.texts[1].get_window_extent())


@pytest.mark.parametrize("channels", [1, 3])
def test_example_figure_amplifies_the_perturbation(channels):
    clean = np.full((17, 31, channels), 0.5)
    adversarial = clean.copy()
    adversarial[0] -= 0.01
    figure = example_figure(clean, adversarial, "$\\cat$", "dog", "caption")
    figure.savefig(io.BytesIO())
    shown = figure.axes[1].images[0].get_array()
    assert (shown.min(), shown.max()) == pytest.approx((0, 0.5))
    assert figure.axes[1].get_title().endswith("50")


def test_a_report_leaves_matplotlibs_settings_alone(tmp_path):
    make_runs(tmp_path, 1, 1, 10)
    before = matplotlib.rcParams.copy()
    write_report(load_runs([tmp_path]), tmp_path)
    assert matplotlib.rcParams.copy() == before


def test_a_report_imports_nothing_heavy(tmp_path):
    make_runs(tmp_path, 2, 1, 10)
    script = (
        "import sys; from robench.report import load_runs, write_report;"
        "write_report(load_runs(sys.argv[1:]), sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert not {"torch", "hydra", "scipy.stats", "matplotlib.pyplot"} & set(modules)
