"""The tables, figures and text that go into a paper."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from made_up import N, model_of, put, run_of
from scipy import stats
from statsmodels.stats.multitest import multipletests

from robench.cli import run
from robench.report import View, accuracy_figure, sheets, summarise, terminal_table
from robench.report.choosing import choose
from robench.report.extremes import extremes
from robench.report.figures import report_figures
from robench.report.markup import latex_tables
from robench.report.methods import methods_tex, paragraphs
from robench.report.page import notebook_html
from robench.report.statistics import t_test
from robench.report.study import arrange
from robench.report.tables import appendix_tables, main_tables
from robench.spec.attack import attack_settings
from robench.spec.errors import RobenchError

EPS = 8 / 255


def tagged(name="ours", **tags):
    return {"name": name, "hash": f"{name}{tags}", "tags": tags}


def under(attack, broken, model="net", **changes):
    """With a shipped attack's real settings."""
    settings = attack_settings({"name": attack} | changes)
    return run_of(broken, model, settings["name"], title=settings.pop("title"), settings=settings)


def grid(table):
    cells = [[f"{'*' * c.bold}{c.text} {c.spread}".strip() for c in row] for row in table.rows]
    return [table.header, *cells]


def main(*runs, **view):
    return grid(main_tables(choose(arrange(runs), View(**view)))[0])


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


@pytest.fixture(scope="module")
def study():
    falls = {"base": [80, 84, 82], "ours": [50, 56, 53]}
    return [
        under(attack, {EPS: range(falls[method][seed] + at)}, tagged(method=method, seed=seed))
        for at, attack in enumerate(["fgsm", "pgd20", "cw_inf", "auto"])
        for method, seed in product(falls, range(3))
    ]


def test_one_radius_gives_a_column_for_each_attack_and_a_row_for_each_method(study):
    assert main(*study) == [
        ["Model", "Clean", "FGSM", "PGD-20", "CW∞", "Auto", "Worst case"],
        ["base", "*100.0 ± 0.0", *(f"{rate}.0 ± 2.0" for rate in (18, 17, 16, 15, 15))],
        ["ours", "*100.0 ± 0.0", *(f"*{rate}.0 ± 3.0" for rate in (47, 46, 45, 44, 44))],
    ]
    text = latex_tables(main_tables(arrange(study)), intervals=False)
    assert text.count(r"\begin{table") == text.count(r"\label") == 1 and "over 3 seeds" in text
    summary = summarise(study)
    assert len(summary) == 24 and {"method", "seed", "steps", "loss"} <= set(summary)
    assert "relative_step" not in summary


def test_the_methods_text_is_prose(study):
    text = " ".join(methods_tex(paragraphs(arrange(study))).split())
    order = ["base and ours on 100 test", "3 random seeds", "8/255", "PGD-20 is", "t-test"]
    places = [text.index(phrase) for phrase in order]
    assert places == sorted(places) and not re.search(r"Next|attack=|early.stop|relative", text)


def test_means_deviations_and_tests_agree_with_pandas_and_scipy():
    generator = np.random.default_rng(0)
    runs = [
        run_of({EPS: range(generator.integers(low, low + 9))}, tagged(method=f"m{low}", seed=seed))
        for low, seeds in {30: 4, 33: 3, 40: 5, 60: 2}.items()
        for seed in range(seeds)
    ]
    rows = sheets.rows(arrange(runs)).query("eps > 0").set_index("model")
    seeds = summarise(runs).groupby("method")["accuracy"]
    np.testing.assert_allclose(rows[["mean", "std", "seeds"]], seeds.agg(["mean", "std", "size"]))
    best, others = rows["mean"].idxmax(), rows.dropna(subset="p_value")
    expected = [
        stats.ttest_ind(seeds.get_group(best), seeds.get_group(name), equal_var=False).pvalue
        for name in others.index
    ]
    np.testing.assert_allclose(others["p_value"], expected)
    significant, adjusted, *_ = multipletests(expected, method="holm")
    np.testing.assert_allclose(others["p_holm"], adjusted)
    assert others["best"].tolist() == (~significant).tolist() and 0 < significant.sum() < 3
    assert [row[-1] for row in main(*runs)] == ["Seeds", "4", "3", "5", "2"]


@pytest.mark.parametrize("own", [[0.4], [0.31, 0.37, 0.43]])
def test_equal_numbers_of_seeds_or_a_single_one_get_students_test(own):
    several = np.array([0.5, 0.53, 0.47])
    assert t_test(np.array(own), several) == pytest.approx(stats.ttest_ind(own, several).pvalue)


def test_a_gap_within_the_spread_over_seeds_is_no_win():
    falls = {"a": [10, 30, 50], "b": [30, 50, 70]}  # each seed's gap is plain on the images
    runs = [
        run_of({EPS: range(count)}, tagged(method=method, seed=seed))
        for method in falls
        for seed, count in enumerate(falls[method])
    ]
    assert [row[-1] for row in main(*runs)[1:]] == ["*70.0 ± 20.0", "*50.0 ± 20.0"]


def test_bold_corrects_only_over_the_comparisons_with_the_best():
    runs = [
        run_of({EPS: range(69)}, "best"),
        *(run_of({EPS: range(79)}, name) for name in "abcdefghi"),
    ]
    assert [row[-1] for row in main(*runs)[1:]] == ["*31.0", *["21.0"] * 9]
    assert not sheets.comparisons(arrange(runs))["significant"].any()


@pytest.mark.parametrize("name", ["ours_seed{}", "ours-s{}", "ours_{}"])
def test_cards_named_after_their_seed_share_a_row(name):
    runs = [run_of({EPS: []}, tagged(name.format(seed), seed=seed)) for seed in range(3)]
    runs += [run_of({EPS: []}, tagged("wrn28_2", seed=seed)) for seed in range(3)]
    assert [row[0] for row in main(*runs)] == ["Model", "ours", "wrn28_2"]


def test_a_seed_that_lacks_an_attack_is_counted_in_the_cell(study):
    assert main(*study[:-1])[2][5] == "*44.0 ± 4.2 (2 of 3)"


def test_several_radii_give_the_worst_case_by_radius():
    runs = [under("fgsm", {0.1: [0], 0.2: [0]}), under("pgd20", {0.1: [1], 0.2: [1, 2]})]
    assert main(*runs) == [["Model", "Clean", "ε=0.1", "ε=0.2"], ["net", "100.0", "98.0", "97.0"]]
    keys = [table.key for table in appendix_tables(arrange(runs))]
    assert keys == ["worst case", "fgsm", "pgd", "classes"]


def test_other_data_shares_the_table_and_a_trial_stays_out_of_it():
    runs = [run_of({EPS: [0]}), run_of({EPS: [0]}, n=20)]
    assert main(*runs) == [["Model", "Clean", "BIM"], ["net", "100.0", "99.0"]]
    assert "n = 20" in appendix_tables(arrange(runs))[1].caption
    runs.append(run_of({EPS: []}, first=N, data={"hash": "b", "name": "arrays", "source": "b.npz"}))
    assert [row[0] for row in main(*runs)] == ["Data", "set (n=100)", "b.npz"]


def test_targeted_success_has_its_table_and_its_comparisons():
    runs = [
        run_of({EPS: range(count)}, name, target="random", columns={"target": [2] * N})
        for name, count in {"weak": 60, "strong": 10}.items()
    ]
    assert [row[-1] for row in grid(main_tables(arrange(runs))[1])[1:]] == ["60.0", "*10.0"]
    pair = sheets.comparisons(arrange(runs)).query("eps > 0 and measure == 'targeted_success'")
    assert pair["p_value"].item() == pytest.approx(stats.binomtest(0, 50).pvalue)


def test_classes_are_shown_where_they_differ():
    table = appendix_tables(arrange([run_of({0.1: [], 0.2: range(0, N, 2), 0.3: range(N)})]))[-1]
    assert "ε=0.2" in table.caption and grid(table)[1] == ["net", "0.0", "100.0"]


def test_labels_hold_only_what_was_typed_and_numbers_sort_as_numbers():
    runs = [under("pgd", {EPS: []}, steps=steps) for steps in (100, 2, 10)]
    runs += [under("pgd", {EPS: []}, loss="dlr"), under("bim", {EPS: []}, title="Ours")]
    assert main(*runs)[0][2:-1] == ["PGD-2", "PGD-10", "PGD-100", "PGD-10 (loss=dlr)", "Ours"]
    assert "relative" not in " ".join(summarise(runs)["attack"])
    epochs = [run_of({EPS: []}, tagged(epoch=epoch)) for epoch in (10, 9, 100)]
    assert [row[0] for row in main(*epochs)[1:]] == [f"ours (epoch={n})" for n in (9, 10, 100)]


def test_choosing_orders_and_leaves_the_worst_case_whole(study):
    table = main(*study, models=["ours", "b*"], attacks=["cw_inf", "FGSM"], tags={"seed": ["0"]})
    assert table == [
        ["Model", "Clean", "CW∞", "FGSM", "Worst case"],
        ["ours", "*100.0", "*48.0", "*50.0", "*47.0"],
        ["base", "*100.0", "18.0", "20.0", "17.0"],
    ]
    assert main(*study, attacks=["pgd"])[0][2:-1] == ["PGD-20", "CW∞"]
    assert main(*study, attacks=["pgd20"])[0][2:-1] == ["PGD-20"]
    sweep = run_of({4 / 255: [0], EPS: [0, 1], 0.3: [0, 1, 2]})
    for eps, left in {"8": "98.0", "8/255": "98.0", "0.3": "97.0"}.items():
        assert main(sweep, eps=[eps])[1] == ["net", "100.0", left]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model=nett", "Did you mean 'net'"),
        ("attack=apgd", "Unknown attack 'apgd'"),
        ("eps=3", "No run has eps=3. Choose from: 8/255"),
        ("x=epoch", "Unknown numeric tag"),
        ("model.seed=1", "Unknown model.seed"),
        ("gallery=perhaps", "Unknown gallery"),
    ],
)
def test_a_wrong_choice_is_named_and_writes_nothing(tmp_path, capsys, word, message):
    put(tmp_path / "res", {EPS: []}, model_of())
    assert run(["report", str(tmp_path / "res"), f"out={tmp_path / 'out'}", word]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_tag_goes_on_the_x_axis_with_one_line_for_each_method():
    runs = [
        run_of({EPS: range(90 - epoch - 2 * seed)}, tagged(method=method, epoch=epoch, seed=seed))
        for method, epoch, seed in product("ab", (10, 2, 30), range(2))
    ]
    figure = accuracy_figure(runs, x="epoch")
    x, y = figure.axes[0].lines[0].get_data()
    assert x.tolist() == [2, 10, 30] and y == pytest.approx([13, 21, 41])
    assert legend(figure) == ["a", "b", "clean"]
    assert not any(text.get_text() for text in figure.texts) and not figure.axes[0].get_title()


def test_a_swept_setting_goes_on_the_x_axis():
    runs = [under("pgd", {EPS: range(steps)}, steps=steps) for steps in (20, 2, 5)]
    x, y = accuracy_figure(runs, x="attack.steps").axes[0].lines[0].get_data()
    assert x.tolist() == [2, 5, 20] and y == pytest.approx([98, 95, 80])


@pytest.mark.parametrize(("attack", "unit"), [("pgd", "steps"), ("square", "queries")])
def test_effort_comes_from_one_run(attack, unit):
    steps = {"step": [1] * 10 + [4] * 30 + [-1] * 60}
    once = run_of({EPS: range(40)}, attack=attack, settings={"steps": 5}, columns=steps)
    x, y = accuracy_figure([once], x=unit).axes[0].lines[0].get_data()
    assert x.tolist() == [*range(6)] and y == pytest.approx([100, 90, 90, 90, 60, 60])
    figures = dict(report_figures(arrange([once])))
    assert ("queries" in figures) == (unit == "queries")
    for plot in figures.get("queries", []):
        assert plot.lines[0].y == pytest.approx(100 - y)
    with pytest.raises(RobenchError, match="note when images fell"):
        accuracy_figure([run_of({EPS: range(40)}, attack=attack, settings={"steps": 5})], x=unit)


def test_norms_get_a_column_each_and_their_union():
    runs = [run_of({EPS: range(30)}), run_of({0.5: range(20, 45)}, norm="l2")]
    runs.append(run_of({EPS: []}, "other"))
    assert main(*runs) == [
        ["Model", "Clean", "ℓ∞ ε=8/255", "ℓ₂ ε=0.5", "Union"],  # noqa: RUF001
        ["net", "*100.0", "70.0", "75.0", "55.0"],
        ["other", "*100.0", "*100.0", "-", "-"],
    ]
    assert "55.0" in terminal_table(runs)
    assert sheets.rows(arrange(runs)).query("norm == 'union'")["mean"].tolist() == [0.55]


@pytest.mark.parametrize("norm", ["l0", "l1"])
def test_the_methods_say_what_l0_counts(norm):
    text = " ".join(methods_tex(paragraphs(arrange([run_of({2: range(30)}, norm=norm)]))).split())
    assert ("pixels that change in any channel" in text) == (norm == "l0")


def test_the_clean_rejection_rate_is_shown():
    clean = {"clean_prediction": [2] * 7 + [image % 2 for image in range(7, N)]}
    detector = run_of({EPS: range(20)}, tagged() | {"reject": 2}, columns=clean)
    assert main(detector) == [
        ["Model", "Clean", "Rejected", "BIM"],
        ["ours", "93.0", "7.0", "80.0"],
    ]
    assert summarise([detector])["clean_rejected"].tolist() == [0.07]


def test_mean_corruption_accuracy_joins_the_main_table():
    means = pd.DataFrame(
        {"model_hash": ["a", "b"], "dataset": "Set-C", "accuracy": [0.5, 0.7], "complete": [1, 0]}
    )
    table = main_tables(arrange([run_of({EPS: []}, name) for name in "abc"]), means)[0]
    assert [row[-1] for row in grid(table)] == ["Set-C", "50.0", "70.0", "-"]
    assert [row[-1].mark for row in table.rows] == ["", "†", ""]


def test_the_closest_survivors_and_easiest_breaks_are_over_all_attacks():
    images = np.arange(N)
    runs = [
        run_of({EPS: range(3)}, columns={"margin": images - 2.5, "step": [5, 2, 9] + [-1] * 97}),
        run_of({EPS: [3]}, attack="pgd", columns={"margin": np.where(images == 50, 0.1, 99.0)}),
    ]
    found = extremes(arrange(runs)[0].worst[0])
    assert [row["image_id"] for row in found["Closest survivors"]] == ["50", "4", "5", "6", "7"]
    assert [row["image_id"] for row in found["Easiest breaks"]] == ["1", "0", "2", "3"]


def test_a_notebook_shows_the_table_and_the_curve():
    html = notebook_html([run_of({0.1: range(5), 0.2: range(9)}, "<b>")], ["A note."])
    assert "&lt;b&gt;" in html and "91.0" in html and "data:image/png" in html and "A note." in html
