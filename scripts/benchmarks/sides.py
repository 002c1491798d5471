"""One side of one workload, run in a process of its own. Prints its measurements as JSON."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import Mock

import torch
from torch import Tensor, nn

from benchmarks.workloads import Workload, workloads
from robench.data import open_images
from robench.models import load_model
from robench.runtime.device import describe, pick_device

Attack = Callable[[Tensor, Tensor, float], Tensor]  # of images, labels or targets, and eps


class Tuned(nn.Module):
    """What a careful user does by hand: autocast and channels-last."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type):
            return self.model(x.contiguous(memory_format=torch.channels_last)).float()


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

    attacked = Tuned(model).eval() if peer == "tuned" else model

    def basic(x: Tensor, y: Tensor, eps: float) -> Tensor:
        attack = torchattacks.BIM(attacked, eps, share * eps, steps)
        if work.targeted:
            attack.set_mode_targeted_by_label(quiet=True)
        return attack(x, y)

    return basic


def clock(device: str) -> float:
    if device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter()


def loaded(work: Workload, images: int, device: str) -> tuple[nn.Module, Any]:
    model, data = work.inputs(images)
    classifier = load_model(model)
    opened = open_images(data, classifier.preprocessing, classifier.classes, 0)
    return classifier.module.eval().requires_grad_(False).to(device), opened


def fastest_peer(work: Workload, images: int, device: str) -> dict[str, Any]:
    """Each peer's best batch size, from a few steps at each."""
    model, data = loaded(work, images, device)
    x, y = data.read(range(min(images, 1024))).pixels.to(device) / 255, torch.tensor(data.labels)
    sizes = (4, 8, 16, 32) if x.shape[-1] > 64 else (16, 32, 64, 128, 256)
    sizes = sizes if device == "cpu" else tuple(8 * size for size in sizes)
    rates = {}
    for peer in work.peers:
        attack = peer_attack(peer, model, work, min(work.steps, 3), device)
        for size in [size for size in sizes if size <= len(x)]:
            times = []
            for _ in range(2):
                start = clock(device)
                attack(x[:size], y[:size].to(device), work.radii[0])
                times.append(clock(device) - start)
            rates[peer, size] = size / min(times)
    peer, size = max(rates, key=rates.__getitem__)
    return {"peer": peer, "batch_size": size}


def run_peer(work: Workload, images: int, device: str, peer: str, size: int) -> dict[str, Any]:
    """The loop that gives robench's table. It decodes each image once."""
    model, data = loaded(work, images, device)
    attack, held = peer_attack(peer, model, work, work.steps, device), []
    start = clock(device)
    for batch in torch.arange(images).split(size):
        x = data.read(batch.tolist()).pixels.to(device) / 255
        y = torch.tensor(data.targets if work.targeted else data.labels)[batch].to(device)
        predictions = [model(attack(x, y, eps).detach()).argmax(1) for eps in work.radii]
        matches, clean = torch.stack(predictions, 1) == y[:, None], model(x).argmax(1) == y
        held.append(~matches if work.targeted else matches & clean[:, None])
    return {"seconds": clock(device) - start, "held": torch.cat(held).tolist()}


def run_robench(work: Workload, images: int, device: str) -> dict[str, Any]:
    from robench import evaluate
    from robench.search.sizes import measure_cost

    model, data = work.inputs(images)
    classifier = load_model(model)  # so that imports and downloads count as start-up
    attack: dict[str, Any] = {"name": work.attack}
    if work.attack == "bim":
        attack |= {"steps": work.steps, "early_stop": not work.side}
    settings = {"target": "dataset" if work.targeted else None, "preflight": not work.side}
    start = clock(device)
    result = evaluate(model, data, attack, work.radii, device=device, progress=False, **settings)
    records, seconds = result.records, clock(device) - start
    image = open_images(data, classifier.preprocessing, classifier.classes, 0).read([0]).pixels
    cost, passes = measure_cost(classifier.module, image / 255), records.filter(like="_passes")
    return {
        "seconds": seconds,
        "held": (~records["success"]).to_numpy().reshape(images, -1).tolist(),
        "flops": 2 * cost.multiply_adds * int(passes.sum().sum()) / seconds,
        "bytes": cost.activation_bytes * int(passes.sum().sum()) / seconds,
    } | result.runs[0].manifest.environment


def limits(device: str) -> dict[str, float]:
    """The best that large matrix products, convolutions and copies reach."""

    def rate(work: float, call: Callable[[], object]) -> float:
        best = 0.0
        for _ in range(8):
            start = clock(device)
            call()
            best = max(best, work / (clock(device) - start))
        return best

    side, half = (2048, torch.bfloat16) if device == "cpu" else (8192, torch.float16)
    single, block = torch.rand(side, side, device=device), torch.rand(2**27, device=device)
    low, spare = single.to(half), torch.empty_like(block)

    def arithmetic(matrix: Tensor) -> float:
        images = matrix.view(-1, 32, 32, 256).permute(0, 3, 1, 2)
        kernel = (
            images[:1, :, :3, :3]
            .expand(256, -1, -1, -1)
            .contiguous(memory_format=torch.channels_last)
        )
        convolution = rate(2 * 9 * 256 * side**2, lambda: torch.conv2d(images, kernel, padding=1))
        return max(convolution, rate(2 * side**3, lambda: matrix @ matrix))

    return {
        "half": arithmetic(low),
        "single": arithmetic(single),
        "bytes": rate(2 * block.nbytes, lambda: spare.copy_(block)),
    }


def main() -> None:
    if sys.argv[1] == "limits":
        device = pick_device(sys.argv[2])
        about = {"type": device.type, "name": f"{describe(device)}, torch {torch.__version__}"}
        print(json.dumps(limits(device.type) | about))
        return
    side, row, device, images, *rest = sys.argv[1:]
    work = workloads(device)[row]
    if side == "robench":
        result = run_robench(work, int(images), device)
    elif side == "choose":
        result = fastest_peer(work, int(images), device)
    else:
        result = run_peer(work, int(images), device, side, int(rest[0]))
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        json.dumps(
            result | {"memory": host if device == "cpu" else torch.cuda.max_memory_allocated()}
        )
    )


if __name__ == "__main__":
    main()
