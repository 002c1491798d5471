"""The fast paths change the speed and nothing else."""

from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn
from toys import Wrapped, convnet, evaluate, grid

from robench.attacks.apgd import Annealed, Apgd
from robench.attacks.fab import Fab
from robench.attacks.fmn import Fmn
from robench.attacks.gradient import GradientAttack
from robench.attacks.plans import plan_for
from robench.attacks.square import SQUARES
from robench.engine import loop, steps
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Chunk, Sweep
from robench.models import Pipeline
from robench.runtime import noise
from robench.runtime.device import Cpu
from robench.search import compilation
from robench.search.backward import with_cheaper_backward
from robench.search.graphs import Graphs
from robench.search.model import Search
from robench.search.rewrites import rewrite_graph
from robench.search.sizes import BatchSizes
from robench.search.stem import speed_up_stems
from robench.spec.attack import attack_settings
from robench.threats.norms import NORMS


@pytest.fixture(autouse=True)
def no_grad():
    """As inside an evaluation."""
    with torch.no_grad():
        yield


BIM = attack_settings("bim")


def prepared_for(model, x, y, batch_size=8):
    ids = list(map(str, range(len(x))))
    chunk = Chunk(ids, x, y, noise.image_keys(0, ids), dtype=x.dtype)
    return PreparedModel("toy", Pipeline(model), None, chunk, batch_size), chunk


def engine_for(prepared, precision, attack=BIM):
    return prepared.engine(plan_for(attack, NORMS["linf"], prepared.model), attack, precision)


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [
        ("resnet10t", "folded copy"),
        ("mobilenetv3_small_050", "folded copy"),
        ("regnetx_002", "folded copy"),
        ("densenet121", "folded copy"),
        ("convnext_atto", "copy"),
        ("test_vit", "copy"),
        ("test_nfnet", "copy"),
    ],
)
def test_copies_suit_architectures_by_general_rules(architecture, expected):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=10).eval()
    x = torch.rand(4, 3, *[160 if architecture == "test_vit" else 64] * 2)
    prepared, _ = prepared_for(model, x, torch.arange(4))
    assert engine_for(prepared, "fp32").search.name == f"fp32 {expected}"


@pytest.mark.parametrize("architecture", ["resnet10t", "resnet18", "convnext_atto", "regnetx_002"])
def test_the_cheaper_backward_pass_leaves_the_logits_as_they_are(architecture):
    torch.manual_seed(0)
    model = (
        timm.create_model(architecture, num_classes=10, drop_rate=0).eval().requires_grad_(False)
    )
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.5, 1.5), layer.running_var.uniform_(0.5, 1.5)
    x = torch.rand(4, 3, 64, 64, requires_grad=True)
    with torch.enable_grad():
        logits = model(x), with_cheaper_backward(model)(x)
        expected, found = (torch.autograd.grad(one[:, 0].sum(), x)[0] for one in logits)
    assert torch.equal(*logits) and (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("architecture", ["resnet10t", "mobilenetv3_small_050", "regnetx_002"])
def test_every_batch_norm_after_a_convolution_is_folded(architecture):
    traced = rewrite_graph(timm.create_model(architecture).eval())
    called = [traced.get_submodule(n.target) for n in traced.graph.nodes if n.op == "call_module"]
    assert "batch_norm" not in traced.code and nn.BatchNorm2d not in map(type, called)


class Undeepcopyable(Wrapped):
    def __deepcopy__(self, memo):
        raise TypeError("no copies")


AWKWARD = {
    "view": lambda m: Wrapped(m, lambda m, x: m[6:](m[:5](x).view(len(x), -1))),
    "branch": lambda m: Wrapped(m, lambda m, x: m(x) if x.sum() >= 0 else -m(x)),
    "overflow": lambda m: Wrapped(m, lambda m, x: m[2:](m[:2](x) * 1e6 / 1e6)),
    "in place": lambda m: Wrapped(m, lambda m, x: m(x.mul_(2).div_(2))),
    "squeeze": lambda m: Wrapped(m, lambda m, x: m(x).squeeze()),
    "tuple": lambda m: Wrapped(m, lambda m, x: (m(x), x)),
    "uncopyable": lambda m: Undeepcopyable(m, lambda m, x: m(x)),
    "script": lambda m: torch.jit.trace(m, torch.rand(2, 3, 12, 12)),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_models_take_a_plainer_path(kind, precision):
    model, x, y = convnet(images=41)
    radii = [0.002, 0.005]
    expected = grid(evaluate(model, (x, y), "bim", radii, precision="fp32"))
    result = evaluate(AWKWARD[kind](model), (x, y), "bim", radii, precision=precision, batch_size=8)
    assert (grid(result) != expected).sum() <= 1 and not result.records["flagged"].any()


@pytest.mark.parametrize("fault", ["overflows", "lies"])
def test_rows_that_the_copy_fails_on_are_run_again(fault):
    model, x, y = convnet()
    prepared, chunk = prepared_for(model, x, y)
    plan, exact = plan_for(BIM, NORMS["linf"], model), engine_for(prepared, "none")
    wrong = {"overflows": lambda x: model(x) / 0 * 0, "lies": lambda x: -100 * model(x)}
    faulty = replace(exact, search=Search(wrong[fault], "faulty", rounded=True))
    expected, found = (Sweep(one, chunk, (0.004,)).complete(plan) for one in (exact, faulty))
    assert np.array_equal(found.correct, expected.correct) and 0 < found.correct.sum() < len(x)


def test_folding_leaves_shared_layers_alone():
    class Shared(nn.Module):
        def __init__(self, parts):
            super().__init__()
            self.conv, self.norm, self.rest = parts[0], parts[1], parts[2:]

        def forward(self, x):
            features = self.conv(x)
            return self.rest(self.norm(features) + features)

    model, x, y = convnet()
    prepared, _ = prepared_for(Shared(model), x, y)
    search = engine_for(prepared, "fp32").search
    assert search.name == "fp32 folded copy"
    assert torch.allclose(search.model(x), Shared(model)(x), atol=1e-4)


def replay_eagerly(advance, rows):
    return lambda: advance(rows)


def replay_stale(advance, rows):
    outputs = advance(rows)
    return lambda: outputs


def fail_to_capture(advance, rows):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("capture", [replay_eagerly, replay_stale, fail_to_capture])
@pytest.mark.parametrize("name", ["pgd", "apgd", "square", "fab", "fmn"])
def test_read_interval_and_graphs_change_no_verdict(name, capture):
    model, x, y = convnet(dtype=torch.float64)
    prepared, chunk = prepared_for(model, x, y)
    attack = attack_settings(
        {"name": name, "steps": 20} | ({"targets": 2} if name == "fab" else {})
    )
    plan, plain = plan_for(attack, NORMS["linf"], model), engine_for(prepared, "none", attack)
    batched = replace(plain, graphs=Graphs(capture, BatchSizes(8, True), lambda rows: True, {}))
    expected, found = (Sweep(one, chunk, (0.002, 0.01)).complete(plan) for one in (plain, batched))
    assert np.array_equal(found.prediction, expected.prediction)
    assert np.allclose(found.distance, expected.distance)


@pytest.mark.parametrize("norm", [NORMS["linf"], NORMS["l2"]], ids=["linf", "l2"])
def test_no_step_reads_a_value_on_the_host(norm):
    """Meta tensors have no values, so this fails wherever a CUDA graph would."""
    model = convnet()[0].to("meta")
    common = {"norm": norm, "steps": 5}
    attacks = [
        GradientAttack(**common, random_start=True, momentum=1, diversity=0.5, smoothing=5),
        *(kind(**common) for kind in (Annealed, Apgd, Fab, SQUARES[norm.name])),
        Fmn(**common, first_step=1),
    ]
    numbers = torch.zeros(4, dtype=torch.int64, device="meta")
    jobs = {"image": numbers, "label": numbers, "key": numbers, "eps": numbers.float()}
    for attack in attacks:
        task = steps.Task(attack, Search(model, ""), lambda _: torch.empty(4, 3, 12, 12).to("meta"))
        assert steps.advanced(task, 2, steps.started(task, loop.numbered(jobs))).own[
            "point"
        ].shape == (4, 3, 12, 12)


def test_compilation_gives_way_where_it_fails_or_disagrees(monkeypatch):
    model, x, y = convnet()
    search = Search(model, "plain", sizes=BatchSizes(8))
    for compiler in (lambda model, **_: 1 / 0, lambda model, **_: lambda x: -model(x)):
        monkeypatch.setattr(torch, "compile", compiler)
        refused = {}
        assert compilation.compiled(search, x[:4], y[:4], refused) is search
        assert list(refused) == ["plain, compiled"]


def test_only_a_long_job_is_compiled(monkeypatch):
    model, x, y = convnet(images=100)
    calls = []
    monkeypatch.setattr(torch, "compile", lambda model, **_: calls.append(1) or model)
    expected = grid(evaluate(model, (x, y), "bim", 0.004, batch_size=2))
    assert not calls
    monkeypatch.setattr(Cpu, "seconds_that_repay_compiling", 0)
    assert np.array_equal(grid(evaluate(model, (x, y), "bim", 0.004, batch_size=2)), expected)
    assert len(calls) == 1


@pytest.mark.parametrize("seed", range(20))
def test_stem_gradient_is_the_convolutions(seed):
    draw = np.random.default_rng(seed).integers
    kernel, padding = tuple(draw(1, 8, 2).tolist()), tuple(draw(0, 4, 2).tolist())
    conv = nn.Conv2d(draw(1, 4), 5, kernel, int(draw(2, 5)), padding).double()
    fast = nn.Sequential(conv)
    speed_up_stems(fast)
    x = torch.rand(2, conv.in_channels, *draw(8, 20, 2), dtype=torch.float64, requires_grad=True)
    with torch.enable_grad():
        expected, found = (torch.autograd.grad(one(x).sin().sum(), x)[0] for one in (conv, fast))
    assert fast[0] is not conv and torch.allclose(found, expected)


def test_running_out_of_memory_while_compiling_keeps_the_eager_search(monkeypatch):
    def exhaust(model, **_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    model, x, y = convnet(images=100)
    expected = grid(evaluate(model, (x, y), "bim", 0.004, batch_size=2))
    monkeypatch.setattr(torch, "compile", exhaust)
    monkeypatch.setattr(Cpu, "seconds_that_repay_compiling", 0)
    assert np.array_equal(grid(evaluate(model, (x, y), "bim", 0.004, batch_size=2)), expected)


@pytest.mark.parametrize("precision", ["none", "fp32"])
@pytest.mark.parametrize("early_stop", [True, False])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.012), ("l2", 0.25)])
def test_guessing_ahead_takes_the_way_of_one_query_at_a_time(norm, eps, early_stop, precision):
    model, x, y = convnet(images=12, dtype=torch.float64)
    prepared, chunk = prepared_for(model, x, y, batch_size=128)
    attack = attack_settings({"name": "square", "steps": 403, "loss": "ce"})
    plan = plan_for(attack, NORMS[norm], prepared.model)
    engine = prepared.engine(plan, attack, precision)
    engine.search = replace(engine.search, is_judge=precision == "none")
    ahead, plain = (
        Sweep(replace(engine, guessing=guessing), chunk, (eps,), "none", early_stop).complete(plan)
        for guessing in (10_000, 0)
    )
    assert 0 < plain.success.sum() < len(x) and ahead.forward.sum() > plain.forward.sum()
    assert (ahead.success == plain.success).all() and (ahead.step == plain.step).all()
    assert np.allclose(ahead.margin, plain.margin) and np.allclose(ahead.distance, plain.distance)
