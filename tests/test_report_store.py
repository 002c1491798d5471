"""Which runs a folder's report shows, and what a store may hold."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import N, model_of, put

from robench.report import load_runs, sheets, summarise, terminal_table
from robench.report.methods import methods_tex, paragraphs
from robench.report.study import arrange
from robench.spec.errors import RobenchError
from robench.store import Check, Example, Store, scrub

STORED = Path(__file__).parent / "stored"


def shown(*folders, columns=("model", "attack", "accuracy")):
    return sorted(summarise(load_runs(folders))[list(columns)].to_numpy().tolist())


def worst(*folders):
    groups = arrange(load_runs(folders))
    return [(curve.hits[1:] / curve.n).tolist() for group in groups for curve in group.worst]


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_opens_whole(version):
    runs = load_runs([STORED / f"format_{version}"])
    expected = pd.read_csv(STORED / f"format_{version}.csv")
    found = summarise(runs)[expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    assert all(run.examples and run.manifest.checks and not run.missing for run in runs)
    assert np.isfinite(runs[0].examples[0].adversarial).all()
    assert {run.manifest.format_version for run in runs} == {version}
    assert runs[0].records["step"].dtype == np.int32


def test_a_newer_format_is_refused(tmp_path):
    put(tmp_path, {0.1: []})
    next(tmp_path.glob("runs/*/manifest.json")).write_text(json.dumps({"format_version": 99}))
    with pytest.raises(RobenchError, match=r"format 99.*Upgrade"):
        load_runs([tmp_path])


@pytest.mark.parametrize(
    "other",
    [{"settings": {"loss": "ce"}}, {"seed": 1}, {"precision": "bf16"}, {"export": "png"}],
    ids=str,
)
def test_a_weaker_run_displaces_no_stronger_one(tmp_path, other):
    put(tmp_path, {0.1: range(61)}, settings={"loss": "margin"})
    put(tmp_path, {0.1: range(56)}, **{"settings": {"loss": "margin"}} | other)
    rows = shown(tmp_path)
    assert sorted(row[2] for row in rows) == [0.39, 0.44] and rows[0][1] != rows[1][1]
    assert worst(tmp_path) == [[0.39]]


@pytest.mark.parametrize(
    ("name", "places", "labels"),
    [
        ("best", ["runs/seed0/best.pt", "runs/seed1/best.pt"], ["seed0/best", "seed1/best"]),
        ("model", ["a/x/model.yaml", "b/x/model.yaml"], ["a/x/model", "b/x/model"]),
        ("ours", ["runs/one.pt", "runs/two.pt"], ["ours (one)", "ours (two)"]),
        ("Net", ["", ""], ["Net (0-1.0-1)", "Net (1-1.0-1)"]),
    ],
)
def test_other_checkpoints_are_other_models(tmp_path, name, places, labels):
    for at, place in enumerate(places):
        put(tmp_path, {0.1: range(at)}, model_of(name, str(at), origin=str(at), place=place))
    assert shown(tmp_path, columns=["model", "accuracy"]) == [[labels[0], 1], [labels[1], 0.99]]


def test_other_data_is_another_data_set(tmp_path):
    for at, place in enumerate(["data/a/test.npz", "data/b/test.npz"]):
        put(tmp_path, {0.1: range(10)}, first=at * N, data={"hash": place, "place": place})
    assert shown(tmp_path, columns=["dataset", "accuracy"]) == [
        ["set (a/test.npz)", 0.9],
        ["set (b/test.npz)", 1.0],
    ]


def test_a_subset_leaves_the_whole_in_the_report_and_lends_it_its_breaks(tmp_path):
    put(tmp_path, {0.1: range(50, N)})
    put(tmp_path, {0.1: range(5)}, attack="pgd", n=20)
    assert shown(tmp_path, columns=["n", "accuracy"]) == [[20, 0.75], [N, 0.5]]
    assert worst(tmp_path) == [[0.45], [0.75]]
    runs = load_runs([tmp_path])
    text = terminal_table(runs, asked=runs[1:])
    assert "n = 20" in text and f"n = {N}" not in text


def test_the_terminal_shows_a_lower_worst_case_of_earlier_runs(tmp_path):
    put(tmp_path, {0.1: range(61), 0.2: range(77)}, attack="apgd")
    manifest = put(tmp_path, {0.1: range(56)})
    text = terminal_table(load_runs([tmp_path]), [Store(tmp_path).run(manifest)])
    assert "39.0" in text and "44.0" in text and "23.0" not in text


def test_earlier_radii_stay_whole_beside_an_unfinished_one(tmp_path):
    put(tmp_path, {0.2: range(30)})
    put(tmp_path, {0.1: range(90, N)}, finished=range(95, N))
    assert shown(tmp_path, columns=["eps", "n", "accuracy"]) == [[0.1, 5, 0], [0.2, N, 0.7]]
    put(tmp_path, {0.3: range(30)})
    assert worst(tmp_path) == [[0.65, 0.65]]


@pytest.mark.parametrize("change", [{"weights": "new"}, {"logit": 2.0}], ids=str)
def test_a_changed_model_supersedes_itself_everywhere_until_it_is_changed_back(tmp_path, change):
    old = [
        put(tmp_path, {0.1: range(50)}, settings={"steps": 5}, variant="attack.steps=5"),
        put(tmp_path, {0.1: range(50)}, n=60),
    ]
    put(tmp_path, {0.1: []}, model_of("bystander"))
    new = replace(old[0], model=model_of(**change), created="9")
    assert [one.run_key for one in Store(tmp_path).superseded_by(new)] == [o.run_key for o in old]
    put(tmp_path, {0.1: range(10)}, new.model)
    assert shown(tmp_path, columns=["model", "accuracy"]) == [["bystander", 1], ["net", 0.9]]
    assert Store(tmp_path).superseded_by(new) == []
    put(tmp_path, {0.1: range(50)}, n=60)
    assert shown(tmp_path, columns=["model", "n"]) == [["bystander", N], ["net", 60], ["net", N]]


def test_nothing_else_supersedes(tmp_path):
    put(tmp_path / "a", {0.1: range(10)})
    put(
        tmp_path / "a", {0.1: []}, model_of(shape=(3, 4, 4), logit=5.0), first=N, data={"hash": "x"}
    )
    assert shown(tmp_path, columns=["model"]) == [["net"]] * 2
    put(tmp_path / "b", {0.1: range(20)}, model_of(weights="new"))
    assert len(shown(tmp_path)) == 3


def test_one_model_from_two_devices_has_one_row(tmp_path):
    put(tmp_path / "cpu", {0.1: range(10), 0.2: range(20)})
    put(tmp_path / "gpu", {0.1: range(1, 11), 0.3: range(30)}, model_of(logit=1.00001, origin="x"))
    assert shown(tmp_path) == [["net", "bim", rate] for rate in (0.7, 0.8, 0.89)]


def test_breaks_made_on_a_superseded_source_still_count(tmp_path):
    source = put(tmp_path, {0.1: []}, model_of("source")).model
    put(tmp_path, {0.1: []})
    put(tmp_path, {0.1: range(30)}, source={key: source[key] for key in ("name", "hash")})
    put(tmp_path, {0.1: []}, model_of("source", "new"))
    assert not any(run.manifest.source for run in load_runs([tmp_path]))
    assert worst(tmp_path) == [[0.7], [1]]


@pytest.mark.parametrize("settings", [{}, {"name": "Mine", "factory_hash": "x"}], ids=str)
def test_a_revision_replaces_survivals_and_keeps_breaks(tmp_path, settings):
    put(tmp_path, {0.1: range(90, N)}, settings=settings, revision="0")
    assert summarise(load_runs([tmp_path]))["outdated"].tolist() == [not settings]
    assert ("[outdated]" in terminal_table(load_runs([tmp_path]))) == (not settings)
    put(tmp_path, {0.1: range(63)}, settings=settings)
    assert shown(tmp_path, columns=["accuracy", "outdated"]) == [[0.37, False]]
    assert worst(tmp_path) == [[0.27]]


@pytest.mark.parametrize(
    ("change", "rows"),
    [("nothing", 1), ("weights", 2), ("card", 2), ("predictions", 2), ("weights, retyped", 1)],
)
def test_format_1_stays_beside_all_but_the_same_model(tmp_path, change, rows):
    old = {"name": "net", "hash": "old", "weights_hash": "net", "card": {"mean": 0}}
    put(tmp_path, {0.1: range(90, N), 0.2: range(90, N)}, old, format_version=1, command="again")
    model = model_of(weights="new" * ("weights" in change), card={"mean": int(change == "card")})
    columns = {"clean_prediction": [0] * N} if change == "predictions" else {}
    command = "again" if "retyped" in change else "other"
    put(tmp_path, {0.1: range(20)}, model, columns=columns, command=command)
    assert len({row[0] for row in shown(tmp_path)}) == rows
    if change == "nothing":
        assert shown(tmp_path, columns=["eps", "accuracy"]) == [[0.1, 0.7], [0.2, 0.9]]


def test_a_check_speaks_only_for_what_it_tested(tmp_path):
    model = put(tmp_path, {0.1: [], 0.2: [], 0.3: []}).model["hash"]
    put(tmp_path, {0.3: []}, norm="l2")

    def marked(status, eps, images):
        check = Check("doubled steps", status, "Seen.", eps=eps, images=images)
        Store(tmp_path).add_checks(model, "linf", [check])
        return summarise(load_runs([tmp_path])).query("not reliable")["eps"].tolist()

    assert marked("fail", 0.3, 256) == [0.1, 0.2, 0.3]
    assert marked("pass", 0.1, 4) == marked("pass", 0.3, 300) == [0.1, 0.2, 0.3]
    assert marked("pass", 0.2, 256) == [0.1, 0.3]
    text = " ".join(methods_tex(paragraphs(arrange(load_runs([tmp_path])))).split())
    passed, failed = text.split("did not pass")
    assert "= 0.1 on 4 images" in passed and "0.3 on" not in passed and "0.3 on" in failed


def test_links_are_followed_once(tmp_path):
    put(tmp_path / "elsewhere", {0.1: []})
    (tmp_path / "results").mkdir()
    for name, target in {"pgd": "elsewhere", "twice": "elsewhere", "loop": "results"}.items():
        (tmp_path / "results" / name).symlink_to(tmp_path / target)
    (tmp_path / "results" / "dangling").symlink_to(tmp_path / "nowhere")
    assert shown(tmp_path / "results") == [["net", "bim", 1]]


@pytest.mark.parametrize("keep", [0, 0.5, 0.99])
def test_macos_litter_and_damaged_examples_block_nothing(tmp_path, keep):
    manifest, store = put(tmp_path, {0.1: [0]}), Store(tmp_path)
    store.add_checks(manifest.model["hash"], "linf", [])
    store.add_examples(manifest, [Example("0", np.ones((2, 2, 1)), np.ones((2, 2, 1)), 0, 1, 0.1)])
    for path in list(tmp_path.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert len(load_runs([tmp_path])[0].examples) == 1
    path = next(tmp_path.glob("records/*/examples.npz"))
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    assert shown(tmp_path) == [["net", "bim", 0.99]] and store.examples(manifest) == []


@pytest.mark.parametrize(
    "text",
    [
        "model.args.token=SECRET eps=8",
        "'model.args.hf_token=SECRET' eps=8",
        "'model={args: {api_key: SECRET}}' eps=8",
        'model.args.Password="a SECRET b" eps=8',
        "'model.args.password='\"'\"'a SECRET'\"'\"'' eps=8",
        "{'aws_secret_access_key': 'SECRET'} eps=8",
        "https://me:SECRET@example.org/w.pt eps=8",
        "https://example.org/w.pt?X-Amz-Signature=SECRET&a=1 eps=8",
        "Authorization: Bearer SECRET eps=8",
        "refused hf_SECRETSECRETSECRETSECRET eps=8",
        "model=/home/SECRET/a.yaml,/Users/SECRET/b.yaml eps=8",
        r"C:\Users\SECRET\a.yaml eps=8",
        "dataset.path=/data/SECRET/set eps=8",
    ],
)
def test_secrets_and_homes_leave_a_text(text, monkeypatch):
    monkeypatch.setenv("HOME", "/data/SECRET")
    assert "SECRET" not in scrub(text) and scrub(text).endswith(" eps=8")


def test_ordinary_settings_stay(monkeypatch):
    monkeypatch.setenv("HOME", "/data/me")
    settings = {"weights_key": "ema", "class_token": True, "num_tokens": 9, "tokenizer": "bpe"}
    settings |= {"path": "/data/meat/office/home/a.png", "text": "weights_key=a cls_token=true"}
    assert scrub(settings) == settings


def test_a_store_holds_no_secret_and_still_finds_its_records(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/data/SECRET")
    check = Check("x", "fail", "See /data/SECRET/net.py", "robench model.args.token=SECRET")
    for token in ("SECRET1", "SECRET2"):
        manifest = put(
            tmp_path,
            {0.1: range(int(token[-1]))},
            model_of("/data/SECRET/net", "w", origin="o", card={"args": {"token": token}}),
            settings={"args": {"key": token}},
            data={"path": "/data/SECRET/set"},
            command=f"robench attack.args.key={token}",
            checks=[check],
        )
    Store(tmp_path).add_checks(manifest.model["hash"], "linf", [check])
    for path in tmp_path.rglob("*"):
        assert "SECRET" not in path.name and (path.is_dir() or b"SECRET" not in path.read_bytes())
    monkeypatch.setenv("HOME", "/elsewhere")
    assert Store(tmp_path).manifests()[-1].run_key == manifest.run_key
    assert shown(tmp_path) == [["~/net", "bim #1", 0.99], ["~/net", "bim #2", 0.98]]


def test_format_1_is_scrubbed_as_it_is_read(tmp_path):
    shutil.copytree(STORED / "format_1", tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("runs/*/manifest.json"):
        path.write_text(path.read_text().replace("out=", "token=SECRET out=/home/SECRET/"))
    runs = load_runs([tmp_path])
    assert not any("SECRET" in repr(run.manifest) or run.missing for run in runs)
    assert len(sheets.table(arrange(runs))) == 18
