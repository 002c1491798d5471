"""robench beside its peers in L1 and L0, and in the attacks that find L2 distances.

Both sides get the same frozen model, the images that it classifies correctly as one batch, and
robench's allocator settings. Results are read off the returned images, and set-up is in the time.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import torch
from torch import Tensor, nn

import robench
from benchmarks.workloads import CIFAR, card
from robench.models import load_model
from robench.runtime.device import pick_device, profile_of
from robench.threats.norms import NORMS

Attack = Callable[[Tensor, Tensor], Tensor]
RADII = {"l1": 8, "l0": 6}
CW_STEPS, CW_SEARCHES = 200, 9  # for every side; the peers' own 10,000 steps would take hours
IMAGES = {
    "cifar10_resnet4b_at": {"l1": 24, "l0": 256, "cw": 64, "deepfool": 1000, "ddn": 128},
    "cifar10_wrn16_1_l2": {"l1": 20, "l0": 24, "cw": 16, "deepfool": 400, "ddn": 48},
}
HEADER = (
    "| Model | Attack | Images | Best peer | Left standing, or median distance: robench / peer "
    "| Seconds | Ratio |\n" + "|---" * 7 + "|"
)


def sides(row: str, model: nn.Module, device: torch.device) -> tuple[Attack, dict[str, Attack]]:
    sys.modules["visdom"] = Mock()  # adv-lib imports it for plots only
    import foolbox
    from adv_lib import attacks
    from pyautoattack import AutoAttack

    def standard(x: Tensor, y: Tensor) -> Tensor:
        original = AutoAttack(model, norm="L1", eps=RADII["l1"], seed=0, device=device)
        return original.run_standard_evaluation(x, y, batch_size=len(x))[0]

    if row in RADII:
        ours = robench.Auto(model, eps=RADII[row], norm=row, seed=0)
        sigma_zero = {"adv-lib sigma-zero": partial(attacks.sigma_zero, model)}
        return ours, {"pyautoattack": standard} if row == "l1" else sigma_zero
    ours, adv_lib, theirs = {
        "cw": (
            robench.CW(model, c=None, steps=CW_STEPS, searches=CW_SEARCHES),
            partial(
                attacks.carlini_wagner_l2, max_iterations=CW_STEPS, binary_search_steps=CW_SEARCHES
            ),
            foolbox.attacks.L2CarliniWagnerAttack(CW_SEARCHES, CW_STEPS),
        ),
        "deepfool": (robench.DeepFool(model), attacks.df, foolbox.attacks.L2DeepFoolAttack()),
        "ddn": (robench.DDN(model), partial(attacks.ddn, levels=None), foolbox.attacks.DDNAttack()),
    }[row]
    wrapped = foolbox.PyTorchModel(model, (0, 1), device)
    return ours, {"adv-lib": partial(adv_lib, model), "foolbox": partial(theirs.run, wrapped)}


def outcome(
    row: str, attack: Attack, model: nn.Module, x: Tensor, y: Tensor
) -> tuple[float, float]:
    """The images left standing or the median distance, and the seconds."""
    with profile_of(x.device).in_use(), torch.enable_grad():
        start = time.perf_counter()
        found = attack(x, y).detach().cpu()
        seconds = time.perf_counter() - start
    distances = NORMS[row if row in RADII else "l2"].size(found - x.cpu()).numpy()
    distances[(model(found.to(x.device)).argmax(1) == y).cpu()] = np.inf
    if row in RADII:
        return int((distances > RADII[row] * 1.0001).sum()), seconds
    return float(np.median(distances)), seconds


def compared(name: str, row: str, images: int, device: torch.device) -> str:
    model = load_model(card(name)).module.eval().requires_grad_(False).to(device)
    with np.load(CIFAR["path"]) as file:
        x = torch.from_numpy(file["images"][:images]).permute(0, 3, 1, 2).contiguous() / 255
        y = torch.from_numpy(file["labels"][:images]).long().to(device)
    x = x.to(device)
    right = model(x).argmax(1) == y
    x, y = x[right], y[right]
    ours, peers = sides(row, model, device)
    own, seconds = outcome(row, ours, model, x, y)
    results = {peer: outcome(row, attack, model, x, y) for peer, attack in peers.items()}
    best = min(result for result, _ in results.values())
    # Of peers that do equally well, the faster one counts.
    peer = min(
        (one for one in peers if results[one][0] <= 1.002 * best), key=lambda one: results[one][1]
    )
    title = f"auto, {row.upper()} {RADII[row]}" if row in RADII else row
    return (
        f"| `{name}` | {title} | {len(x)} | {peer} | {own:.4g} / {best:.4g} "
        f"| {seconds:.1f} / {results[peer][1]:.1f} | {results[peer][1] / seconds:.1f}x |"
    )


def threats(folder: Path, device: str) -> Iterator[str]:
    chosen = pick_device(device)
    robench.FGSM(nn.Sequential(nn.Flatten(), nn.Linear(3, 2)))(  # imports are no part of a row
        torch.rand(2, 3, 1, 1), torch.arange(2)
    )
    yield HEADER
    for name, rows in IMAGES.items():
        yield from (compared(name, row, images, chosen) for row, images in rows.items())
