"""A failed masking check runs `auto`, says why, and marks only what may still be too high."""

import pytest
import torch
from defences import fashion
from toys import Wrapped, convnet, evaluate, failed_checks, linear, twin

import robench
from robench.diagnostics.gradients import _Test
from robench.diagnostics.masking import GRADIENT_TEST
from robench.engine.loop import Loop
from robench.models import load_model

EPS = 8 / 255


def rippled(model):
    return Wrapped(model, lambda model, x: model(x + 2e-3 * torch.sin(5000 * x)))


def attacks(result):
    return [run.manifest.attack["name"] for run in result.runs]


def status(run, name=GRADIENT_TEST):
    return next(check.status for check in run.manifest.checks if check.name == name)


def left(run):
    return int(run.records["correct"].sum())


@pytest.mark.parametrize("squash", [torch.sigmoid, torch.tanh])
def test_a_squashed_output_does_not_keep_its_headline(squash):
    net, x, y = fashion(24)
    result = evaluate(Wrapped(net, lambda net, x: squash(net(x))), (x, y), "bim", 2 * EPS)
    asked, remedy = result.runs
    assert attacks(result) == ["bim", "auto"] and GRADIENT_TEST in remedy.manifest.escalated
    assert left(remedy) <= left(evaluate(net, (x, y), "bim", 2 * EPS).runs[0]) < left(asked)
    assert (status(asked), status(remedy)) == ("fail", "bypassed")
    assert "after the logits" in remedy.manifest.masking[0]
    assert "the logits before their post-processing" in " ".join(repr(result).split())


@pytest.mark.parametrize("attack", ["fgsm", "bim", {"name": "square", "steps": 5}])
def test_any_weaker_attack_is_escalated_unless_that_is_turned_off(attack):
    model, x, y = linear(images=16)
    assert attacks(evaluate(rippled(model), (x, y), attack, 0.02))[1:] == ["auto"]
    alone = evaluate(rippled(model), (x, y), attack, 0.02, escalate=False)
    assert len(alone.runs) == 1 and GRADIENT_TEST in failed_checks(alone)


def test_only_the_masked_model_is_escalated_and_only_once():
    model, x, y = linear(images=16)
    models = {"honest": model, "masked": rippled(model)}
    runs = evaluate(models, (x, y), ["fgsm", "bim"], 0.01).runs
    assert [run.manifest.model["name"] for run in runs if run.manifest.escalated] == ["masked"]
    runs = evaluate(models, (x, y), ["bim", "auto"], 0.01).runs
    assert len(runs) == 4 and not any(run.manifest.escalated for run in runs)


@pytest.mark.parametrize("name", ["fashion_standard", "fashion_robust"])
@pytest.mark.parametrize("attack", ["fgsm", "bim"])
def test_the_bundled_models_are_never_escalated(name, attack):
    _, x, y = fashion(32)
    for eps in (1 / 255, 16 / 255, 0.2):
        assert attacks(evaluate(load_model(name).module, (x, y), attack, eps)) == [attack]


def test_a_short_schedule_is_marked_but_is_no_masking():
    model, x, y = linear()
    result = evaluate(model, (x, y), {"name": "bim", "steps": 2, "step_size": 0.002}, 0.02)
    assert attacks(result) == ["bim"] and failed_checks(result) == {"steps reach eps"}


@pytest.mark.parametrize("attack", ["bim", "auto"])
def test_no_survivor_no_test(attack, monkeypatch):
    model, x, y = linear()
    monkeypatch.setattr(_Test, "diagnosis", None)
    (run,) = evaluate(model, (x, y), attack, 0.2).runs
    assert left(run) == 0 and status(run) == "not run"


def test_nothing_is_marked_once_auto_has_broken_all():
    model, x, y = linear(images=12)
    said = repr(evaluate(twin(model, "rounded"), (x, y), "auto", 0.1))
    assert "unreliable" not in said and "attack=auto" not in said


def test_a_repeat_escalates_again_without_work(tmp_path, monkeypatch):
    model, x, y = linear(images=16)
    first = evaluate(rippled(model), (x, y), "bim", 0.01, out=tmp_path)
    monkeypatch.setattr(Loop, "turn", None)
    monkeypatch.setattr(_Test, "diagnosis", None)
    again = evaluate(rippled(model), (x, y), "bim", 0.01, out=tmp_path)
    assert repr(again) == repr(first) and again.runs[1].manifest.masking
    for name in ("report.html", "methods.tex"):
        assert "in front of the network" in " ".join((tmp_path / name).read_text().split())


def test_a_kill_before_the_test_does_not_lose_it(tmp_path, monkeypatch):
    model, x, y = linear(images=16)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(_Test, "diagnosis", None)
        evaluate(rippled(model), (x, y), "bim", 0.01, out=tmp_path)
    assert attacks(evaluate(rippled(model), (x, y), "bim", 0.01, out=tmp_path)) == ["bim", "auto"]


def test_transfer_export_and_targets_go_with_escalation(tmp_path):
    model, x, y = linear(images=12)
    models = {"honest": model, "masked": rippled(model)}
    more = {"transfer": True, "export": "npz", "target": "runner_up", "out": tmp_path}
    (remedy,) = (
        r for r in evaluate(models, (x, y), "bim", 0.02, **more).runs if r.manifest.escalated
    )
    manifest = remedy.manifest
    assert (manifest.model["name"], manifest.target) == ("masked", "runner_up")
    assert not manifest.source and not manifest.export and remedy.records["success"].any()


def test_the_checklist_tests_auto_itself():
    model, x, y = linear(images=12)
    found = robench.check(rippled(model), (x, y), "auto", 0.02, device="cpu")["Wrapped"]
    by_name = {check.name: check for check in found}
    assert "auto leaves" in by_name["black-box against white-box"].evidence
    assert by_name[GRADIENT_TEST].status == "bypassed"
    assert "fail" not in {check.status for check in found}


@pytest.mark.parametrize(
    ("change", "said", "attack"),
    [
        (-1.0, "no better than chance", "bim"),
        (0.0, "same logits", "bim"),
        (torch.nan, "no finite logits", "bim"),
        (torch.nan, "no finite logits", "auto"),
    ],
)
def test_a_model_in_training_is_logged_whatever_its_state(change, said, attack):
    model, x, y = convnet()
    live = Wrapped(model, lambda model, x: model.factor * model(x))
    model.factor = torch.nn.Buffer(torch.tensor(change))
    with pytest.raises(robench.RobenchError):
        evaluate(live, (x, y), attack, 0.001)
    result = evaluate(live, (x, y), attack, 0.001, tags={"epoch": 0})
    assert attacks(result) == [attack] and said in " ".join(result.notes)
    assert failed_checks(result) == {"untrained or collapsed model"}
