"""The command line, as people type it."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from toys import card

from robench.cli import run
from robench.models import load_model
from robench.report import load_runs
from robench.spec.presets import CONFIGS, PACKAGE

SMALL = ["dataset.limit=40", "model=fashion_standard", "device=cpu"]
SUMMARY = "model attack norm eps n clean_accuracy accuracy ci_low ci_high targeted_success"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def summary(*arguments):
    assert run([*SMALL, *arguments, "out=out"]) == 0
    return pd.read_csv("out/summary.csv")


@pytest.mark.full
def test_the_default_command(tmp_path, capsys):
    assert run(["attack=bim", "eps=[1,2,5]"]) == 0
    (out,) = (tmp_path / "results").iterdir()
    table = pd.read_csv(out / "summary.csv")
    assert {*SUMMARY.split(), "forward_passes", "backward_passes"} <= set(table.columns)
    standard, robust = table[table["eps"] > 0.019].itertuples()
    assert robust.ci_low - standard.ci_high > 0.15 and robust.n == 1000
    assert all((out / name).exists() for name in ("accuracy.png", "accuracy.pdf", "report.html"))
    assert "5/255 = 0.01961" in capsys.readouterr().out


def test_bundled_files_are_small():
    assert sum(path.stat().st_size for path in (PACKAGE / "bundled").iterdir()) < 4e6


@pytest.mark.full
def test_an_imagenet_model_alone_says_how_few_images(hub, capsys):
    assert run(["model=resnet18", "eps=1"]) == 0
    assert "only 3 images" in capsys.readouterr().out


@pytest.mark.parametrize("eps", ["[1,2,5]", "1,2,5", "1/255,2,5/255", "[5, 2, 1]", "'1,2,5'"])
@pytest.mark.full
def test_spellings_of_a_sweep(eps):
    assert (summary(f"eps={eps}")["eps"] * 255).round(9).tolist() == [1, 2, 5]


def test_a_list_of_attacks_is_never_merged():
    table = summary("attack=[fgsm,pgd]", "attack.steps=3", "attack.step_size=0.5", "eps=1")
    fgsm, pgd = (run.manifest.attack for run in load_runs(["out"]))
    assert table["attack"].tolist() == ["fgsm", "pgd"] and "steps" not in fgsm
    assert (pgd["steps"], pgd["step_size"]) == (3, 0.5 / 255)


@pytest.mark.full
def test_targets_by_name_and_their_figure(tmp_path):
    table = summary("target=ankle boot", "eps=64")
    assert table["targeted_success"][0] > 0.8 and (tmp_path / "out/targeted_success.pdf").exists()


@pytest.mark.full
def test_awkward_paths_and_the_command_that_reproduces_a_run(tmp_path):
    folder = tmp_path / "é [lr=0.1] ~(x)"
    folder.mkdir()
    shutil.copy(CONFIGS / "models/fashion_robust.yaml", folder / "epoch=9.yaml")
    models = f"model=[{folder}/epoch=9.yaml,fashion_standard]"
    assert run([models, "eps=[1,2]", "dataset.limit=20", f"out={folder}/a,b"]) == 0
    first = load_runs([folder / "a,b"])
    shutil.rmtree(folder / "a,b")
    assert run(shlex.split(first[0].manifest.command)[3:]) == 0
    assert first[0].manifest.model["name"] == "epoch=9"
    assert load_runs([folder / "a,b"])[0].records.equals(first[0].records)


@pytest.mark.parametrize("dotted", [False, True])
def test_inline_card(dotted):
    entries = {"factory": "robench.models.fashion:fashion_robust", "weights": "null"}
    entries |= {"mean": "[0.5]", "std": "[0.25]", "name": "mine"}
    whole = ",".join(f"{key}:{value}" for key, value in entries.items())
    model = [f"model.{k}={v}" for k, v in entries.items()] if dotted else [f"model={{{whole}}}"]
    assert run([*model, "dataset.limit=20", "eps=1", "out=out"]) == 0
    assert pd.read_csv("out/summary.csv")["model"].tolist() == ["mine"]


def test_own_attack_and_loss(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def loss(logits, labels): return -logits.gather(1, labels[:, None])[:, 0]\n"
        "def darken(model, images, labels, eps, share): return (images - share * eps).clamp(0, 1)\n"
    )
    arguments = ["attack=[bim,mine.py:darken]", "attack.args.share=1", "attack.loss=mine:loss"]
    table = summary(*arguments, "eps=32")
    assert table["attack"].tolist() == ["bim", "darken"]
    assert table["accuracy"][0] < table["accuracy"][1]


@pytest.mark.full
def test_multirun_ends_in_one_report(tmp_path, capsys):
    assert run(["-m", *SMALL, "attack=bim,pgd", "attack.steps=1,4", "eps=[4,8]"]) == 0
    (out,) = (tmp_path / "results").iterdir()
    table = pd.read_csv(out / "summary.csv")
    assert len(table) == 8 and table["attack"].nunique() == 4
    assert capsys.readouterr().out.count("Report:") == 1
    assert "attack.steps=1 " in load_runs([out])[0].manifest.command


def test_the_terminal_shows_what_was_asked_and_the_report_all(capsys):
    summary("attack=fgsm", "eps=4")
    capsys.readouterr()
    assert len(summary("attack=pgd", "eps=8")) == 2
    assert "FGSM" not in capsys.readouterr().out.upper()


def test_show_spares_a_file_that_is_not_its_own(tmp_path, capsys):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (28, 28), np.uint8))
    photo.save("example.png")
    before, show = Path("example.png").read_bytes(), ["show", "model=fashion_robust"]
    assert run([*show, "image=example.png", "out=."]) == 2
    assert Path("example.png").read_bytes() == before and "example.png" in capsys.readouterr().err
    for eps in (1, 2):
        assert run([*show, "image=example.png", f"eps={eps}", "out=out"]) == 0
    assert Path("out/example.png").exists() and not Path("out/backups").exists()


def test_config_dir_and_cfg(tmp_path, capsys):
    (tmp_path / "mine/attack").mkdir(parents=True)
    (tmp_path / "mine/attack/strong.yaml").write_text("name: pgd\nsteps: 4\nrestarts: 2\n")
    (tmp_path / "mine/paper.yaml").write_text("defaults: [config, _self_]\neps: [3]\n")
    flags = ["--config-dir", "mine", "--config-name", "paper", "attack=strong"]
    assert run([*flags, "--cfg", "job"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["attack"]["restarts"] == 2
    assert summary(*flags)[["attack", "eps"]].values.tolist() == [["pgd", pytest.approx(3 / 255)]]
    (tmp_path / "mine/paper.yaml").write_text("defaults: [config, _self_]\nepsilon: [3]\n")
    assert run(flags) == 2 and "Did you mean 'eps'" in capsys.readouterr().err


def test_a_preset_works_alone_and_in_a_list_and_no_spec_shows(tmp_path, capsys):
    (tmp_path / "mine/attack").mkdir(parents=True)
    (tmp_path / "mine/attack/pgd3.yaml").write_text("defaults: [pgd, _self_]\nsteps: 3\n")
    for attack in ("pgd3", "[fgsm,pgd3]"):
        typed = ["--config-dir", "mine", f"attack={attack}", "attack.step_size=2", "eps=4"]
        assert run([*typed, "--cfg", "job"]) == 0
        shown = capsys.readouterr().out
        assert "steps: 3" in shown and "spec" not in shown and "hydra" not in shown
        summary(*typed)
        (pgd,) = [r.manifest.attack for r in load_runs(["out"]) if "steps" in r.manifest.attack]
        assert (pgd["name"], pgd["steps"], pgd["step_size"]) == ("pgd", 3, 2 / 255)
        capsys.readouterr()


@pytest.mark.full
def test_a_multirun_finds_configs_of_ones_own(tmp_path):
    (tmp_path / "mine/attack").mkdir(parents=True)
    (tmp_path / "mine/attack/pgd3.yaml").write_text("defaults: [pgd, _self_]\nsteps: 3\n")
    (tmp_path / "mine/paper.yaml").write_text("defaults: [config, _self_]\neps: [3]\n")
    assert len(summary("-m", "-cd", "mine", "-cn", "paper", "attack=pgd3,fgsm")) == 2


@pytest.mark.parametrize(
    ("command", "own", "foreign"),
    [("", "transfer:", "image:"), ("show", "run:", "export:"), ("score", "adversarial:", "label:")],
)
def test_each_command_has_its_own_help(command, own, foreign, capsys):
    with pytest.raises(SystemExit, match="0"):
        run([*command.split(), "--help"])
    shown = capsys.readouterr().out
    assert f"usage: robench {command}" in shown and own in shown and foreign not in shown


def test_show_takes_an_image_of_a_data_set(capsys):
    sample = np.load(PACKAGE / "bundled" / "fashion_mnist_sample.npz")
    np.savez("some.npz", images=sample["images"][:5], labels=sample["labels"][:5])
    name = load_model("fashion_standard").classes.names[sample["labels"][3]]
    for data in ([], ["dataset=arrays", "dataset.path=some.npz", "dataset.logits=subset"]):
        assert run(["show", "model=fashion_standard", *data, "image=3", "eps=64"]) == 0
        _, image, before, after, _ = capsys.readouterr().out.splitlines()
        assert name in image and name in before and name not in after


def test_show_gives_a_grey_model_an_image_that_it_can_take(capsys):
    assert run(["show", "model=fashion_robust"]) == 0
    assert "Image:  " in capsys.readouterr().out


def test_slurm_config_composes(capsys):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    assert (
        run(["-m", "hydra/launcher=slurm", "hydra.launcher.partition=gpu", "--cfg", "hydra"]) == 0
    )
    launcher = yaml.safe_load(capsys.readouterr().out)["hydra"]["launcher"]
    assert launcher["_target_"].endswith("SlurmLauncher") and launcher["partition"] == "gpu"


@pytest.mark.full
def test_check_exits_with_its_verdict_and_marks_the_report(shared, tmp_path):
    data = [f"dataset.path={shared}/data/cifar10_test_first1000.npz", "dataset=arrays"]
    common = [f"model={card(shared, 'cifar10_wrn16_1_fgsm')}", *data, "dataset.limit=48", "eps=8"]
    assert run(["check", *common, "out=out"]) == 1
    failed = [
        c for c in json.loads((tmp_path / "out/checks.json").read_text()) if c["status"] == "fail"
    ]
    assert failed and all(c["evidence"] and c["next"].endswith("attack=auto") for c in failed)
    # BIM leaves no image here, and 0% needs no mark.
    assert run([*common, "attack=fgsm", "escalate=false", "out=out"]) == 0
    assert "rises" in pd.read_csv("out/summary.csv")["failed_checks"][0]
    assert run(["check", "model=fashion_robust", "dataset.limit=32", "eps=8"]) == 0


def test_export_score_and_report_commands():
    made = summary("export=png", "eps=8")
    assert run(["score", *SMALL, "adversarial=out", "out=scored"]) == 0
    assert run(["report", "out", "scored", "out=both"]) == 0
    assert pd.read_csv("both/summary.csv")["accuracy"].tolist() == [made["accuracy"][0]] * 2


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("epsilon=3", "Did you mean 'eps'"),
        ("+epsilon=3", "Did you mean 'eps'"),
        ("++attack.step=3", "Did you mean 'steps'"),
        ("steps=3", "attack.steps"),
        ("atack.steps=3", "Did you mean 'attack'"),
        ("dataset.limt=3", "Did you mean 'limit'"),
        ("dataset=cifar", "Did you mean 'cifar10'"),
        ("attack=[bim,fgms]", "Did you mean 'fgsm'"),
        ("attack=[bim,fgsm] attack.restarts=2", "restarts"),
        ("attack=fgsm attack.steps=2", "attack=fgsm"),
        ("attack=[]", "Choose from"),
        ("attack=nowhere.py:f", "no file"),
        ("attack.spec.revision=9", "no setting"),
        ("attack=[bim,pgd] +attack.spec={}", "no setting"),
        ("attack.steps=two", "integer"),
        ("attack.steps.x=1", "attack.steps"),
        ("attack.step_size=0", "attack.step_size"),
        ("attack.early_stop=maybe", "boolean"),
        ("eps=0.3", "eps_scale=1"),
        ("eps=[1, 2]", "without spaces"),
        ("eps=[1,2", "brackets"),
        ("eps=", "no value"),
        ("eps=null", "not a number"),
        ("eps=${nothing}", "do not compose"),
        ("eps={a:1}", "eps"),
        ("seed=1,2", "-m"),
        ("norm=l3", "linf"),
        ("precision=half", "fp16"),
        ("batch_size=0", "greater than or equal to 1"),
        ("export=jpg", "png"),
        ("model=resnet19", "Did you mean 'resnet18'"),
        ("model=[]", "empty"),
        ("model=null", "not a model"),
        ("dataset=folder", "dataset.path"),
        ("target=[1,2]", "not a class"),
        ("target=unicorn", "Unknown class"),
        ("image=cat.png", "robench show"),
        ("hydra/launcher=slurn -m", "slurn"),
        ("--config-dir nowhere", "not a folder"),
        ("--config-name nothing", "nothing"),
        ("reprot out", "Did you mean 'report'"),
        ("report", "report DIR"),
        ("report nowhere", "no runs"),
        ("score eps=8", "adversarial="),
        ("score eps=8 adversarial=nowhere", "does not exist"),
        ("show model=fashion_robust image=nowhere.png", "does not exist"),
        ("dataset.limit=4 out=/dev/null/x", "Cannot write"),
    ],
)
def test_mistakes_end_in_a_short_message(typed, said, capsys, tmp_path):
    assert run(typed.split()) == 2
    message = capsys.readouterr().err
    assert said in message and len(message) < 700 and not list(tmp_path.iterdir())
