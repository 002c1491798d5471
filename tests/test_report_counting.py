"""What the report counts, on runs small enough to work out by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up import N, run_of
from statsmodels.stats.multitest import multipletests

from robench.report import (
    accuracy_figure,
    checks_table,
    rising_accuracy,
    sheets,
    summarise,
    terminal_table,
)
from robench.report.escaping import csv
from robench.report.methods import methods_tex, paragraphs
from robench.report.study import arrange
from robench.store import Check


def worst(*runs):
    table = sheets.table(arrange(runs))
    return table[(table["attack"] == "worst case") & (table["eps"] > 0)]


def test_summary_has_one_row_for_each_radius_run():
    summary = summarise([run_of({0.1: range(10), 0.2: range(30)})])
    assert ",".join(summary.columns[:12]) == (
        "model,attack,norm,eps,n,clean_accuracy,accuracy,ci_low,ci_high,targeted_success,"
        "forward_passes,backward_passes"
    )
    assert summary[["eps", "n", "clean_accuracy", "accuracy"]].to_numpy().tolist() == [
        [0.1, N, 1, 0.9],
        [0.2, N, 1, 0.7],
    ]
    assert summary["forward_passes"].tolist() == [4 * N] * 2
    assert summary["targeted_success"].isna().all()


def test_attacks_that_break_disjoint_halves_leave_nothing():
    runs = run_of({0.1: range(50)}), run_of({0.1: range(50, N)}, attack="pgd")
    assert worst(*runs)["accuracy"].tolist() == [0]
    assert [bar.get_width() for bar in accuracy_figure(runs).axes[0].patches] == [100, 50, 50, 0]


def test_a_radius_that_only_the_weaker_attack_ran_inherits_breaks_and_is_marked():
    runs = run_of({0.1: range(60)}), run_of({0.1: [], 0.2: [99]}, attack="fgsm")
    assert worst(*runs)["accuracy"].tolist() == [0.4, 0.39]
    assert worst(*runs)["all_attacks"].tolist() == [True, False]
    assert "39.0^" in terminal_table(runs)
    hollow = accuracy_figure(runs).axes[0].lines[1]
    assert (hollow.get_markerfacecolor(), hollow.get_xdata().tolist()) == ("white", [0.2])


def test_transfer_and_targeted_breaks_count_in_the_worst_case():
    source = {"name": "other", "hash": "other"}
    runs = [
        run_of({0.1: range(10)}),
        run_of({0.1: range(10, 30)}, target="random", columns={"target": [2] * N}),
        run_of({0.1: range(30, 60)}, source=source, shared_space="32 by 32"),
    ]
    assert worst(*runs)["accuracy"].tolist() == [0.4]
    assert summarise(runs)["attack"].tolist() == ["bim", "bim (target=random)"]
    assert summarise(runs[2:]).empty
    row = sheets.transfer(arrange(runs)).iloc[0]
    assert (row["source"], row["model"], row["accuracy"]) == ("other", "net", 0.7)
    assert "32 by 32" in terminal_table(runs)


def test_targeted_success_leaves_out_images_whose_label_is_the_target():
    run = run_of({0.1: range(20)}, target="0", columns={"target": [0] * N})
    row = summarise([run]).iloc[0]
    assert (row["targeted_success"], row["targeted_n"], row["targeted_left_out"]) == (0.2, 50, 50)
    none_left = run_of({0.1: []}, n=1, target="0", columns={"target": [0]})
    assert np.isnan(summarise([none_left])["targeted_success"][0])
    assert "n/a" in terminal_table([none_left])


def test_minimum_norm_distances_give_the_median_and_every_radius():
    distances = np.append(np.arange(1, N) / 128, np.inf).astype("float32")
    fmn = run_of({0.5: range(64)}, attack="fmn", columns={"distance": distances})
    assert summarise([fmn])["median_distance"][0] == 50.5 / 128
    assert worst(fmn, run_of({0.25: []}))["accuracy"].tolist() == [0.68, 0.36]
    radii, accuracies = accuracy_figure([fmn]).axes[0].lines[0].get_data()
    np.testing.assert_allclose(accuracies, (distances > radii[:, None]).sum(axis=1))
    assert radii[-1] > 0.7


def test_a_partial_run_adds_its_breaks_but_no_radius():
    partial = run_of({0.1: range(90, N), 0.3: range(90, N)}, attack="pgd", finished=range(95, N))
    runs = run_of({0.1: range(10)}), partial
    assert worst(*runs)[["eps", "accuracy", "complete"]].to_numpy().tolist() == [[0.1, 0.85, False]]
    assert summarise([partial])[["n", "missing"]].iloc[0].tolist() == [5, 95]
    assert "net [partial]" in terminal_table(runs)


def test_skipped_images_are_stated():
    run = run_of({0.1: range(49)}, columns={"stage": [""] * 98 + ["skipped"] * 2})
    assert summarise([run])[["n", "accuracy", "skipped"]].iloc[0].tolist() == [98, 0.5, 2]
    assert "2 of 100 images could not be read" in terminal_table([run])


def test_best_and_those_not_significantly_worse_are_marked():
    falls = {"a": range(10), "b": range(12), "c": range(40)}
    arenas = arrange([run_of({0.1: images}, model) for model, images in falls.items()])
    assert sheets.table(arenas).query("eps > 0")["best"].tolist() == [True, True, False]
    pairs = sheets.comparisons(arenas).query("eps > 0")
    assert pairs["difference"].tolist() == [0.02, 0.3, 0.28]
    np.testing.assert_allclose(pairs["p_value"], [2**-1, 2**-29, 2**-27])
    np.testing.assert_allclose(pairs["p_holm"], multipletests(pairs["p_value"], method="holm")[1])


@pytest.mark.parametrize(
    "difference",
    [
        {"attack": "fgsm"},
        {"settings": {"steps": 1}},
        {"norm": "l2"},
        {"n": N + 1},
        {"finished": range(50)},
    ],
    ids=str,
)
def test_unlike_evaluations_are_neither_compared_nor_bold(difference):
    arenas = arrange([run_of({0.1: range(50)}, "a"), run_of({0.1: []}, "b", **difference)])
    assert sheets.comparisons(arenas).query("eps > 0").empty
    assert not sheets.table(arenas).query("eps > 0")["best"].any()


def test_different_sets_of_attacks_show_in_the_legend_and_the_notes():
    none = {0.1: [], 0.2: []}
    runs = [run_of(none, "a"), run_of(none, "b"), run_of({0.1: [1], 0.2: [1]}, "b", "auto")]
    legend = accuracy_figure(runs).axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["a: BIM", "b: BIM, Auto"]
    assert "The models met different attacks" in terminal_table(runs)
    assert sheets.comparisons(arrange(runs)).query("eps > 0")["attack"].tolist() == ["bim"] * 2


def test_namesakes_are_told_apart():
    def names(*runs):
        return summarise(runs)[["model", "attack"]].agg(" / ".join, axis=1).tolist()

    broken = {0.1: []}
    assert names(run_of(broken, weights="one"), run_of(broken, weights="two")) == [
        "net (one) / bim",
        "net (two) / bim",
    ]
    assert names(run_of(broken), run_of(broken, seed=1))[1] == "net / bim (seed=1)"
    assert names(run_of(broken), run_of({0.3: []}))[1] == "net / bim (eps=0.3)"
    assert names(run_of(broken), run_of(broken, weights="b", variant="a=1"))[1] == "net (a=1) / bim"
    swept = [run_of(broken, model, variant=f"model={model}") for model in "ab"]
    assert names(*swept) == ["a / bim", "b / bim"]


def test_a_failed_check_marks_all_of_that_models_runs_and_bars_it_from_bold():
    check = Check("softmax output", "fail", "Rows sum to 1.", "Return logits.")
    runs = [
        run_of({0.1: []}, "a", norm="l2", checks=[check]),
        run_of({0.1: []}, "a", checks=[replace(check, status="pass")]),
        run_of({0.1: range(10)}, "b"),
        run_of({0.1: range(50)}, "c"),
    ]
    assert summarise(runs)["reliable"].tolist() == [False, False, True, True]
    assert sheets.table(arrange(runs)).query("eps > 0 and best")["model"].tolist() == ["b"]
    assert "Rows sum to 1. Next: Return logits." in terminal_table(runs)
    assert checks_table([check]).split() == (
        ["FAIL", "softmax", "output", "Rows", "sum", "to", "1.", "Next:", "Return", "logits."]
    )


MASKED = Check("zero gradients", "fail", "All are zero.", "attack=auto, or give a surrogate")


def soundness(*runs):
    table = sheets.table(arrange(runs)).query("eps > 0")
    return table.groupby("attack")["reliable"].agg(list).to_dict()


def test_no_mark_stays_on_zero_or_on_clean_accuracy():
    run = run_of({0.1: range(50), 0.2: range(N)}, checks=[MASKED])
    assert sheets.table(arrange([run]))["reliable"].tolist() == [True, False, True]
    assert "unreliable" not in terminal_table(
        [run_of({0.1: range(N)}, "a", "auto", checks=[MASKED])]
    )


@pytest.mark.parametrize(("status", "sound"), [("bypassed", True), ("fail", False)])
def test_an_adaptive_attack_answers_for_the_worst_case_where_it_ran(status, sound):
    weak = run_of({0.1: [], 0.2: []}, checks=[MASKED])
    strong = run_of({0.1: range(60)}, attack="auto", checks=[replace(MASKED, status=status)])
    expected = {"bim": [False, False], "auto": [sound], "worst case": [sound, False]}
    assert soundness(weak, strong) == expected
    text = terminal_table([weak, strong])
    assert "attack=auto" not in text and "Next: give a surrogate" in text


@pytest.mark.parametrize(
    "lesser", [{"finished": range(50)}, {"revision": "0"}, {"target": "random"}], ids=str
)
def test_a_lesser_adaptive_run_lifts_no_mark(lesser):
    runs = run_of({0.1: []}, checks=[MASKED]), run_of({0.1: [0]}, attack="auto", **lesser)
    assert soundness(*runs)["worst case"] == [False]


def test_no_weaker_attack_is_missed_where_an_adaptive_one_ran():
    runs = run_of({0.1: [0]}, attack="fgsm"), run_of({0.2: [1]}, attack="auto")
    assert worst(*runs)["all_attacks"].tolist() == [False, True]


def test_a_checklist_marks_an_adaptive_attack_only_if_it_tested_it():
    for tested in ("bim", "auto"):
        run = replace(run_of({0.1: []}, attack="auto"), checklist=[replace(MASKED, attack=tested)])
        assert soundness(run) == {"auto": [tested == "bim"]}


def test_a_fault_of_one_runs_settings_marks_no_other():
    short = run_of({0.1: []}, checks=[replace(MASKED, this_run_only=True)])
    expected = {"bim": [False], "pgd": [True], "worst case": [True]}
    assert soundness(short, run_of({0.1: [0]}, attack="pgd")) == expected


@pytest.mark.parametrize(
    ("n", "rise", "reliable"), [(1000, 5, True), (1000, 6, False), (20, 1, True), (20, 2, False)]
)
def test_rising_accuracy_is_flagged_beyond_its_tolerance(n, rise, reliable):
    run = run_of({0.1: range(10), 0.2: range(rise, 10)}, n=n)
    assert summarise([run])["reliable"].tolist() == [reliable] * 2
    assert worst(run)["accuracy"].tolist() == [(n - 10) / n] * 2


def test_a_slow_rise_adds_up():
    check = rising_accuracy([4 / 255, 1 / 255, 2 / 255], [0.508, 0.5, 0.504], "linf")
    assert (check.name, check.status) == ("accuracy rises with eps", "fail")
    assert "50.0% at eps 1/255 to 50.8% at eps 4/255" in check.evidence
    assert rising_accuracy([0.1], [0.5], "l2").status == "not run"


@pytest.mark.parametrize(("broken", "reliable"), [([], False), ([0], True)])
def test_flagged_images_matter_only_if_they_count_as_correct(broken, reliable):
    run = run_of({0.1: broken}, n=1000, columns={"flagged": np.arange(1000) < 6})
    assert summarise([run])["reliable"][0] == reliable


def test_classes_have_their_own_denominators():
    run = run_of({0.1: range(0, 20, 2)}, classes=["even", "odd"])
    rows = sheets.per_class(arrange([run])).query("eps > 0")
    assert rows[["class", "n", "accuracy"]].to_numpy().tolist() == [
        ["even", 50, 0.8],
        ["odd", 50, 1.0],
    ]


def test_methods_state_the_settings_and_whose_attack_it_is():
    settings = {"steps": 25, "step_size": 2 / 255, "relative_step": 0.25, "novel": 3, "eot": 1}
    runs = [
        run_of({8 / 255: []}, attack="pgd", settings=settings, seed=7),
        run_of({8 / 255: []}, attack="autoattack"),
        run_of({8 / 255: []}, attack="auto"),
    ]
    text = " ".join(methods_tex(paragraphs(arrange(runs))).split())
    assert r"{madry2018towards}, run with 25 steps, a step size of 2/255 and novel = 3." in text
    for phrase in ("seed 7", "100 test images", "8/255", "standard AutoAttack", "not AutoAttack"):
        assert phrase in text


def test_what_masking_was_found_is_said_once_everywhere():
    found = ["The gradient fails in front of the network."]
    runs = [run_of({0.1: []}, attack=attack, masking=found) for attack in ("bim", "auto")]
    for text in (terminal_table(runs), methods_tex(paragraphs(arrange(runs)))):
        assert " ".join(text.split()).count("gradient fails in front") == 1


def test_formulas_are_defused_but_negative_numbers_are_not():
    sheet = pd.DataFrame({"model": ["=1+1", "@a", "a-b"], "difference": [-0.5, 0, 1]})
    assert csv(sheet).splitlines()[1:] == ["'=1+1,-0.5", "'@a,0.0", "a-b,1.0"]
