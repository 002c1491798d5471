"""The peers, each with every setting that robench gives itself."""

import sys
import time
from collections.abc import Callable
from itertools import product
from typing import Any
from unittest.mock import Mock

import torch
from torch import Tensor, nn

from benchmarks.workloads import Workload
from robench.data import open_images
from robench.models import load_model

Attack = Callable[[Tensor, Tensor, float], Tensor]  # of images, labels or targets, and eps
LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}


class Tuned(nn.Module):
    """What a careful user does by hand: frozen weights, a memory layout, perhaps autocast."""

    def __init__(self, model: nn.Module, layout: str, autocast: bool) -> None:
        super().__init__()
        self.layout, self.autocast = LAYOUTS[layout], autocast
        self.model = model.to(memory_format=self.layout).requires_grad_(False)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=self.autocast):
            return self.model(x.contiguous(memory_format=self.layout)).float()


def clock(device: str) -> float:
    if device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter()


def peer_attack(peer: str, model: nn.Module, work: Workload, steps: int, device: str) -> Attack:
    share = 1 if work.attack == "fgsm" else 0.25
    if peer == "pyautoattack":
        from pyautoattack import AutoAttack

        def standard(x: Tensor, y: Tensor, eps: float) -> Tensor:
            original = AutoAttack(model, eps=eps, seed=0, device=device)
            return original.run_standard_evaluation(x, y, batch_size=len(x))[0]

        return standard
    if peer == "foolbox":
        import foolbox

        wrapped = foolbox.PyTorchModel(model, (0, 1), device)
        bim = foolbox.attacks.LinfBasicIterativeAttack(rel_stepsize=share, steps=steps)
        goal = foolbox.TargetedMisclassification if work.targeted else foolbox.Misclassification
        return lambda x, y, eps: bim.run(wrapped, x, goal(y), epsilon=eps)
    if peer == "adv-lib":
        sys.modules["visdom"] = Mock()  # imported for plots only
        from adv_lib.attacks import pgd_linf

        options = {"random_init": False, "relative_step_size": share}
        # It never looks at its last step, so it needs one more to take as many.
        return lambda x, y, eps: pgd_linf(model, x, y, eps, work.targeted, steps + 1, **options)
    import torchattacks

    def basic(x: Tensor, y: Tensor, eps: float) -> Tensor:
        attack = torchattacks.BIM(model, eps, share * eps, steps)
        if work.targeted:
            attack.set_mode_targeted_by_label(quiet=True)
        return attack(x, y)

    return basic


def fastest_setup(
    work: Workload, model: nn.Module, x: Tensor, y: Tensor, device: str
) -> dict[str, Any]:
    """The best layout and precision, then batch size, then peer, from a few steps of each."""
    sizes = [2, 4, 8, 16, 32] if x.shape[-1] > 64 else [32, 64, 128, 256]
    sizes = [
        size for size in (sizes if device == "cpu" else [16 * s for s in sizes]) if size <= len(x)
    ]
    sizes = sizes or [len(x)]

    def seconds_each(setup: dict[str, Any], steps: int = 1) -> float:
        peer = setup["peer"].replace("pyautoattack", "torchattacks")
        size, times = setup["batch_size"], []
        try:
            tuned = Tuned(model, setup["layout"], setup["autocast"])
            attack = peer_attack(peer, tuned, work, steps, device)
            for _ in range(2):
                start = clock(device)
                attack(x[:size], y[:size], work.radii[0])
                times.append(clock(device) - start)
        except RuntimeError:  # `view` in channels-last, or too large a batch
            return torch.inf
        return min(times) / size

    best = {"peer": work.peers[0], "batch_size": sizes[len(sizes) // 3]}
    ways = product(LAYOUTS, {False, work.half})
    best = min((best | {"layout": a, "autocast": b} for a, b in ways), key=seconds_each)
    if work.peers == ("pyautoattack",):  # its batches shrink as images fall
        return best | {"batch_size": len(x)}
    best = min((best | {"batch_size": size} for size in sizes), key=seconds_each)
    peers = (best | {"peer": peer} for peer in work.peers)
    return min(peers, key=lambda setup: seconds_each(setup, min(work.steps, 2)))


def run_peer(work: Workload, device: str) -> dict[str, Any]:
    """The loop that gives robench's table. It decodes each image once."""
    source, given = work.inputs(work.peer_images)
    classifier = load_model(source)
    data = open_images(given, classifier.preprocessing, classifier.classes, 0)
    classes = torch.tensor(data.targets if work.targeted else data.labels, device=device)
    torch.backends.cudnn.benchmark = True
    model, images = (
        classifier.module.to(device),
        data.read(range(len(data))).pixels.to(device) / 255,
    )
    setup = fastest_setup(work, model, images.contiguous(), classes, device)
    tuned, judge = (Tuned(model, setup["layout"], half) for half in (setup["autocast"], False))
    attack, held = peer_attack(setup["peer"], tuned, work, work.steps, device), []
    start = clock(device)
    for batch in torch.arange(len(data)).split(setup["batch_size"]):
        x, y = data.read(batch.tolist()).pixels.contiguous().to(device) / 255, classes[batch]
        predictions = [judge(attack(x, y, eps).detach()).argmax(1) for eps in work.radii]
        matches, clean = torch.stack(predictions, 1) == y[:, None], judge(x).argmax(1) == y
        held.append(~matches if work.targeted else matches & clean[:, None])
    return setup | {"seconds": clock(device) - start, "held": torch.cat(held).tolist()}
