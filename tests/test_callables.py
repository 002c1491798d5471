"""Attacks as functions of a batch: their arguments, randomness, labels and changing weights."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from toys import Wrapped, convnet, exact_radii, linear, twin

import robench
from robench import RobenchError, torchattacks
from robench.run import following
from robench.runtime.device import Cpu

EPS = 8 / 255


def sign_steps(model, x, loss, start=None, steps=3):
    """BIM as the paper gives it."""
    point = x if start is None else start
    for _ in range(steps):
        point = point.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(loss(model(point)), point)
        point = (x + (point + EPS / 4 * gradient.sign() - x).clamp(-EPS, EPS)).clamp(0, 1)
    return point.detach()


def share_equal(one, other):
    return float(((one - other).abs() < 1e-6).double().mean())


def follows(attack, model, x, y):
    expected = sign_steps(model, x, lambda z: functional.cross_entropy(z, y))
    return share_equal(attack(x, y), expected) > 0.98


def three_steps(model, **options):
    return robench.BIM(model, alpha=EPS / 4, steps=3, **options)


def test_attributes_set_later_are_used():
    model, x, y = convnet(images=8)
    attack = robench.MIFGSM(model)
    assert (attack.eps, attack.alpha, attack.steps, attack.decay) == (EPS, EPS / 4, 10, 1)
    attack(x, y)
    attack.eps, attack.alpha, attack.steps, attack.decay = 2 / 255, 1 / 255, 3, 0.5
    assert attack(x, y).equal(robench.MIFGSM(model, 2 / 255, 1 / 255, 3, 0.5)(x, y))
    attack.model = other = convnet(seed=1)[0]
    assert attack(x, y).equal(robench.MIFGSM(other, 2 / 255, 1 / 255, 3, 0.5)(x, y))
    for name, value, cause in (("esp", 1, "'eps'"), ("eps", 8, "8/255"), ("steps", 0, "steps")):
        with pytest.raises(RobenchError, match=cause):
            setattr(attack, name, value)
    assert (attack.eps, attack.steps) == (2 / 255, 3)


def test_each_module_has_its_own_defaults():
    model = linear()[0]
    assert robench.PGD(model, 4 / 255).alpha == 1 / 255
    assert torchattacks.PGD(model, 4 / 255).alpha == 2 / 255
    assert (robench.APGD(model).steps, torchattacks.APGD(model).steps) == (100, 10)
    assert robench.APGD(model, 0.1).eps == robench.APGD(model, "L2", 0.1).eps == 0.1
    assert robench.APGDT(model, n_classes=5).targets == 4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("APGD", {"rho": 0.5}),
        ("FAB", {"n_restarts": 3}),
        ("TIFGSM", {"kernel_name": "linear"}),
        ("DIFGSM", {"decay": 1.0, "random_start": True}),
        ("FGSM", {"steps": 3}),
        ("AutoAttack", {"version": "plus"}),
        ("AutoAttack", {"attacks_to_run": ["square"]}),
        ("AutoAttack", {"version": "custom", "attacks_to_run": ["fab"]}),
    ],
)
def test_what_cannot_be_honoured_is_refused(name, options):
    with pytest.raises(RobenchError, match="|".join(options) + "|to run"):
        getattr(robench, name)(linear()[0], **options)


def test_a_rounding_error_past_the_range_is_accepted():
    model, x, y = linear()
    x[0, 0, 0, :2] = torch.tensor([1.0000001, -1e-7])
    adversarial = robench.PGD(model)(x, y)
    assert adversarial.min() >= 0 and adversarial.max() <= 1
    for pixel in (1.01, torch.nan):
        x[0, 0, 0, 0] = pixel
        with pytest.raises(RobenchError, match="Clamp"):
            robench.PGD(model)(x, y)


def test_a_radius_and_step_of_zero_change_nothing():
    model, x, y = linear()
    assert robench.PGD(model, eps=0, alpha=0)(x, y).equal(x)


def test_cw_names_the_margin_loss():
    model, x, y = convnet(images=8)
    assert robench.BIM(model, loss="cw")(x, y).equal(robench.BIM(model, loss="margin")(x, y))


@pytest.mark.parametrize("name", ["PGD", "TPGD", "Square"])
def test_random_starts_follow_the_generator_unless_seeded(name):
    model, x, y = convnet(images=4)

    def calls(torch_seed, **options):
        torch.manual_seed(torch_seed)
        attack = getattr(robench, name)(model, steps=2, **options)
        return torch.stack([attack(x, y), attack(x, y)])

    assert calls(0).equal(calls(0)) and not calls(0).equal(calls(1))
    assert calls(0, seed=5).equal(calls(1, seed=5)) and not calls(0, seed=5).equal(calls(0, seed=6))
    assert not torch.equal(*calls(0)) and not torch.equal(*calls(0, seed=5))


def test_only_unseeded_draws_move_the_generator():
    model, x, y = convnet(images=4)
    before = torch.get_rng_state()
    robench.BIM(model)(x, y), robench.PGD(model, seed=0)(x, y)
    assert torch.get_rng_state().equal(before)
    noisy = robench.FGSM(twin(model, "noisy"))
    assert not noisy(x, y).equal(noisy(x, y))


@pytest.mark.parametrize("batch_size", [1, 5, None])
def test_soft_labels_and_kl_at_any_batch_size(batch_size):
    model, x, y = convnet(images=12, dtype=torch.float64)
    soft = 0.6 * functional.one_hot(y, 10) + 0.4 * functional.one_hot(y.roll(1), 10)
    attack = three_steps(model, batch_size=batch_size)
    away = sign_steps(model, x, lambda z: functional.cross_entropy(z, soft.double()))
    toward = sign_steps(model, x, lambda z: -functional.cross_entropy(z, soft.double()))
    assert share_equal(attack(x, soft), away) > 0.999
    assert share_equal(attack(x, y, target=soft), toward) > 0.999

    clean = model(x).softmax(1).detach()
    for make, options in ((robench.TPGD, {}), (robench.PGD, {"loss": "kl"})):
        options |= {"seed": 1, "batch_size": batch_size}
        start = make(model, alpha=1e-12, steps=1, **options)(x)
        expected = sign_steps(
            model, x, lambda z: functional.kl_div(z.log_softmax(1), clean, reduction="sum"), start
        )
        assert share_equal(make(model, alpha=EPS / 4, steps=3, **options)(x), expected) > 0.999


def test_kl_keeps_its_direction_on_a_confident_model():
    model, x, _ = linear(classes=2)
    with torch.no_grad():
        model[1].bias[0] += 30
    slope = (model[1].weight[1] - model[1].weight[0]).sign().view(x.shape[1:])
    moved = (robench.TPGD(model, alpha=EPS, steps=2)(x) - x).sign() * slope
    assert (moved.flatten(1).mean(1).abs() == 1).all()


def test_labels_that_an_attack_cannot_use_are_refused():
    model, x, y = linear()
    soft = model(x).softmax(1).detach()
    for attack, labels, cause in (
        (robench.PGD(model, loss="margin"), soft, "Soft labels need"),
        (robench.FAB(model), soft, "Soft labels need"),
        (robench.PGD(model), soft * 2, "add up to 1"),
        (robench.PGD(model), functional.pad(soft, (0, 1)), "5 classes"),
        (robench.BIM(model, loss="kl"), y, "no gradient"),
        (robench.BIM(model), y + 5, "from 0 to 4"),
        (robench.BIM(model), y[1:], "for each image"),
    ):
        with pytest.raises(RobenchError, match=cause):
            attack(x, labels)


def test_apgd_and_square_never_lose_a_break():
    model, x, y = linear()
    eps = float(torch.tensor(exact_radii(model, x, y)).median())
    for name, options in (("APGD", {"steps": 5}), ("Square", {"steps": 150, "rescale": True})):
        ours, theirs = (
            model(getattr(one, name)(model, eps=eps, seed=0, **options)(x, y)).argmax(1) != y
            for one in (robench, torchattacks)
        )
        assert theirs.any() and ours[theirs].all()


@pytest.mark.parametrize("name", ["DeepFool", "DDN", "FMN"])
def test_without_a_radius_the_closest_break_comes_back(name):
    model, x, y = linear(images=8)
    adversarial = getattr(robench, name)(model, eps=None, norm="l2")(x, y)
    ratios = (adversarial - x).flatten(1).norm(dim=1) / torch.tensor(exact_radii(model, x, y, "l2"))
    assert (model(adversarial).argmax(1) != y).all() and 0.999 < ratios.median() < 1.5


@pytest.fixture
def eager_copies(monkeypatch):
    monkeypatch.setattr(following, "WORK_THAT_REPAYS_A_REFRESH", 0)
    monkeypatch.setattr(Cpu, "seconds_that_repay_a_copy", 0)


def counted(model):
    """The images that the user's own module sees. A copy's pass is not counted."""
    seen = []
    model[0].register_forward_pre_hook(
        lambda layer, x: seen.append(len(x[0])) if layer is model[0] else None
    )
    return seen


def stemmed():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1)]
    model = nn.Sequential(*layers, nn.BatchNorm2d(32), nn.GELU(), nn.Flatten(), nn.Linear(1152, 10))
    return model, *convnet(images=16)[1:]


@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_the_copy_follows_training_and_is_made_once(eager_copies, monkeypatch, precision):
    monkeypatch.setattr(Cpu, "fast_precision", lambda *_: "fp32")
    model, x, y = stemmed()
    attack, seen = three_steps(model, precision=precision), counted(model)
    optimiser = torch.optim.SGD(model.parameters(), 0.02)
    for call in range(4):
        seen.clear()
        adversarial = attack(x, y)
        assert model.training and (not call or seen == [1])
        expected = sign_steps(model.eval(), x, lambda z: functional.cross_entropy(z, y))
        assert share_equal(adversarial, expected) > (0.98 if precision == "auto" else 0.85)
        functional.cross_entropy(model.train()(adversarial), y).backward()
        optimiser.step(), optimiser.zero_grad()


CHANGES = {
    "loaded": lambda m: m.model.load_state_dict(convnet(seed=2)[0].state_dict()),
    "written through data": lambda m: m.model[0].weight.data.neg_(),
    "rebound": lambda m: setattr(m.model[0].weight, "data", -m.model[0].weight.data),
    "statistics": lambda m: m.model[1].running_mean.add_(0.3),
    "layer": lambda m: m.model.__setitem__(2, nn.Tanh()),
    "attribute": lambda m: setattr(m, "function", lambda model, x: model(1 - x)),
    "hook": lambda m: m.model[0].register_forward_hook(lambda layer, x, out: -out),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_to_the_model_is_missed(eager_copies, change):
    inner, x, y = convnet(images=8)
    model = Wrapped(inner, lambda model, x: model(x)).eval()
    attack = three_steps(model)
    assert follows(attack, model, x, y) and follows(attack, model, x, y)
    CHANGES[change](model)
    assert follows(attack, model, x, y) and follows(attack, model, x[:3], y[:3])


def test_a_copied_callable_attacks_its_own_model(eager_copies):
    model, x, y = convnet(images=8)
    attack = three_steps(model)
    attack(x, y)
    for clone in (copy.deepcopy(attack), pickle.loads(pickle.dumps(attack))):
        clone.model[0].weight.data.neg_()
        assert follows(clone, clone.model, x, y) and follows(attack, model, x, y)


def test_a_later_call_spends_only_the_attacks_own_passes():
    model, x, y = convnet(images=8)
    attack, seen = robench.FGSM(model), counted(model)
    attack(x, y), seen.clear(), attack(x, y)
    assert seen == [8]


def test_leaves_a_training_step_undisturbed():
    model, x, y = convnet(images=8)
    loss = functional.cross_entropy(model.train()(x), y)
    before, attack = copy.deepcopy(model.state_dict()), robench.PGD(model, steps=2, seed=0)
    in_eval_mode = attack(x, y)
    attack = robench.PGD(model, steps=2, seed=0)
    attack.set_model_training_mode(True, True)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert not attack(x, y).equal(in_eval_mode)
    assert all(value.equal(before[key]) for key, value in model.state_dict().items())
    assert all(one.training for one in model.modules())
    loss.backward()
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.parametrize("name", ["BIM", "FAB"])
def test_retries_with_smaller_batches_when_memory_runs_out(name):
    model, x, y = convnet(images=24, dtype=torch.float64)

    def within(most):
        def forward(model, x):
            if len(x) > most:
                raise RuntimeError("CUDA error: out of memory")
            return model(x)

        return getattr(robench, name)(Wrapped(model, forward), steps=3)

    assert torch.allclose(within(3)(x, y), within(99)(x, y))
    with pytest.raises(RobenchError, match="single image"):
        within(0)(x, y)


ON_A_GPU = """
import copy, torch, robench
from simulated_device import simulated_cuda
from test_callables import stemmed
from robench.run import following

following.WORK_THAT_REPAYS_A_REFRESH = 0
host, x, y = stemmed()
with simulated_cuda() as gpu:
    model = copy.deepcopy(host.eval()).cuda()
    for name, steps in (("BIM", {"steps": 4}), ("FGSM", {})):
        attack, replays = getattr(robench, name)(model, **steps), gpu.replays
        attack.set_normalization_used([0.5] * 3, [1.0] * 3)
        for _ in range(9):
            for one in (host, model):
                one[0].weight.data.copy_(one[0].weight.data.roll(1, 0))
            found = attack(x - 0.5, y)
            same = found.cpu() - getattr(robench, name)(lambda x: host(x - 0.5), **steps)(x, y)
            assert found.is_cuda and ((same + 0.5).abs() < 1e-5).float().mean() > 0.9
        assert gpu.replays > replays and not attack._caller._follower._prepared.refused
    assert (torch.float16, 16) in gpu.batch_sizes
    for attack in (robench.FAB(model, steps=3), robench.TPGD(model), robench.APGD(model, steps=3)):
        assert attack(x.cuda(), y.cuda()).is_cuda
"""


@pytest.mark.full
def test_on_a_simulated_gpu(request):
    if not torch.backends.cuda.is_built() or torch.cuda.is_available():
        pytest.skip("the simulation needs a CUDA build of torch and no GPU")
    paths = [str(request.path.parent)]
    script = f"import sys; sys.path += {paths}\n{ON_A_GPU}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
