"""Every attack and command through the CUDA code: on a GPU if there is one, else simulated.

The simulation needs a process of its own, so `test_device.py` starts this file.
"""

import json
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from simulated_device import simulated_cuda
from torch import nn
from toys import CONVNET_EPS, Wrapped, convnet, evaluate, grid, twin, with_few_steps

import robench
from robench.attacks import autoattack
from robench.attacks.gradient import GradientAttack
from robench.cli import run
from robench.engine import journal
from robench.engine.loop import Loop
from robench.spec.attack import attack_specs

REAL = torch.cuda.is_available()
simulated = pytest.mark.skipif(REAL, reason="counts what only the simulation counts")
CASES = [(name, norm) for name, spec in attack_specs().items() for norm in spec.norms or ()]


@pytest.fixture
def gpu():
    with nullcontext() if REAL else simulated_cuda(gigabytes=80) as device:
        yield device


def on_gpu(*args, **settings):
    return evaluate(*args, **{"device": "cuda", "escalate": False} | settings)


def environment(result):
    return result.runs[0].manifest.environment


@pytest.mark.parametrize(("name", "norm"), CASES)
def test_every_attack_gives_the_verdicts_of_the_cpu(gpu, name, norm, monkeypatch):
    monkeypatch.setattr(autoattack, "ITERATIONS", 6)
    monkeypatch.setattr(autoattack, "QUERIES", 20)
    model, x, y = convnet(classes=3, images=12)
    attack = with_few_steps(name, 28)
    threat = {"eps": CONVNET_EPS[norm], "norm": norm}
    asked = {"attack": attack, "batch_size": 16, "escalate": False} | threat
    found = on_gpu(model, (x, y), **asked)
    assert (grid(found) != grid(evaluate(model, (x, y), **asked))).sum() <= 1
    assert not [path for path in environment(found)["refused"] if "graph" in path]


@pytest.mark.parametrize(
    "command", ["eps=8 export=png transfer=true", "check eps=8", "show dataset=sample image=7"]
)
def test_every_command_runs(gpu, command, tmp_path, capsys):
    common = ["device=cuda", "batch_size=16", f"out={tmp_path}", "attack.steps=3"]
    common += ["model=fashion_standard"] * ("transfer" not in command)
    common += ["dataset.limit=6"] * ("show" not in command)
    assert run([*command.split(), *common]) == 0, capsys.readouterr()
    if "export" in command:
        export = next(tmp_path.glob("export/*"))
        assert run(["score", f"adversarial={export}", *common]) == 0


def test_a_callable_answers_on_the_device(gpu):
    model, x, y = convnet()
    expected = model(robench.BIM(model, 0.004)(x, y)).argmax(1)
    model = convnet()[0].to("cuda")
    adversarial = robench.BIM(model, 0.004)(x.to("cuda"), y.to("cuda"))
    assert adversarial.is_cuda and (model(adversarial).argmax(1).cpu() != expected).sum() <= 1


@simulated
def test_a_call_waits_for_the_device_no_more_for_more_buffers(gpu):
    waits = []
    for layers in (1, 20):
        model, x, y = convnet(images=4)
        model = nn.Sequential(*(nn.BatchNorm2d(3) for _ in range(layers)), model).to("cuda")
        attack, batch = robench.FGSM(model), (x.to("cuda"), y.to("cuda"))
        attack(*batch)
        before = gpu.syncs.total()
        attack(*batch)
        waits.append(gpu.syncs.total() - before)
    assert waits[0] == waits[1]
    attack.set_model_training_mode(True, True)
    attack(*batch)
    assert not model[0].running_mean.any()


@pytest.mark.parametrize("kind", ["rounded", "noisy"])
def test_auto_gets_around_masking(gpu, kind):
    model, x, y = convnet(classes=3, images=8)
    found = on_gpu(twin(model, kind), (x, y), "auto", 0.1, batch_size=16, preflight=False)
    assert found.summary["accuracy"].tolist() == [0]


@simulated
@pytest.mark.parametrize(("attack", "images"), [("bim", 1500), ("auto", 150)])
def test_a_run_uses_few_batch_shapes(gpu, attack, images):
    model, x, y = convnet(images=images, shape=(3, 6, 6))
    on_gpu(model, (x, y), attack, [0.001, 0.002, 0.004] if attack == "bim" else 0.002)
    assert 0 < len(gpu.batch_sizes) <= 8, gpu.batch_sizes


@simulated
@pytest.mark.parametrize("attack", ["pgd", "apgd", "square"])
def test_a_graph_reads_the_device_once_in_three_steps_at_most(gpu, attack):
    model, x, y = convnet(images=8)
    reads = []
    for steps in (60, 120):
        before = gpu.syncs.total()
        on_gpu(model, (x, y), {"name": attack, "steps": steps}, 1e-6)
        reads.append(gpu.syncs.total() - before)
    assert gpu.replays and reads[1] - reads[0] <= 60 / 3


def test_one_step_takes_one_backward_pass(gpu):
    model, x, y = convnet(images=15)
    result = on_gpu(model, (x, y), "fgsm")
    assert result.summary["backward_passes"].tolist() == [15]
    assert environment(result)["search"].startswith("tf32")


@dataclass(frozen=True, kw_only=True)
class WithAList(GradientAttack):
    shares: list


def test_an_attack_need_not_be_hashable(gpu):
    model, x, y = convnet(images=8)
    args = {"steps": 40, "shares": [1]}
    result = on_gpu(model, (x, y), {"factory": WithAList, "args": args, "early_stop": True}, 1e-6)
    assert result.summary["accuracy"].tolist() == [1] and (REAL or gpu.captures)


def test_the_manifest_says_why_a_fast_path_was_refused(gpu, tmp_path):
    model, x, y = convnet(images=8)
    reading = Wrapped(model, lambda model, x: model(x) * float(x.detach().amax() >= 0))
    on_gpu(reading, (x, y), {"name": "bim", "steps": 40}, 1e-6, out=tmp_path)
    (path,) = tmp_path.glob("runs/*/manifest.json")
    refused = json.loads(path.read_text())["environment"]["refused"]
    assert refused["graphs"] and refused["fp16 folded copy"]


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: out of memory",
        "GET was unable to find an engine to execute this computation",
    ],
)
def test_every_way_to_run_out_of_memory_shrinks_the_batch(gpu, message):
    def small(model, x):
        if len(x) > 4 and x.requires_grad:
            raise RuntimeError(message)
        return model(x)

    model, x, y = convnet(images=10)
    result = on_gpu(Wrapped(model, small), (x, y), "bim", 0.004)
    assert np.array_equal(grid(result), grid(evaluate(model, (x, y), "bim", 0.004)))
    short = {"name": "bim", "steps": 2}
    assert robench.check(Wrapped(model, small), (x[:2], y[:2]), short, device="cuda")


def test_a_users_cudnn_benchmark_is_off_meanwhile(gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    model, x, y = convnet(images=4)
    seen = set()
    hook = nn.modules.module.register_module_forward_pre_hook
    with hook(lambda *_: seen.add(torch.backends.cudnn.benchmark)):
        on_gpu(model, (x, y))
    assert seen == {False} and torch.backends.cudnn.benchmark


def test_a_chunk_resumes_from_its_journal(gpu, tmp_path, monkeypatch):
    model, x, y = convnet(images=12)
    asked, turn, turns = (model, (x, y), {"name": "pgd", "steps": 20}, 0.004), Loop.turn, []

    def interrupted(loop):
        turns.append(turn(loop))
        if len(turns) == 4:
            raise KeyboardInterrupt

    expected = grid(on_gpu(*asked))
    monkeypatch.setattr(journal, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(Loop, "turn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        on_gpu(*asked, out=tmp_path)
    assert np.array_equal(grid(on_gpu(*asked, out=tmp_path)), expected)
