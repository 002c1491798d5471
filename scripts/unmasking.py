"""Put `auto` beside a hand-written attack on false defences around the CIFAR-10 checkpoints.

python scripts/unmasking.py
python scripts/unmasking.py k_winners sparsified --on robust-linf standard-l2 --autoattack

`--autoattack` runs `autoattack` on the images that `auto` left, and counts those that it breaks.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch
from benchmarks.workloads import CIFAR, card

import robench
from robench.models import load_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from defences import DEFENCES, Defended, left_by_hand

SETTINGS = {
    "robust-linf": ("cifar10_resnet4b_at", "linf", 6 / 255),
    "robust-l2": ("cifar10_resnet4b_at", "l2", 1.0),
    "standard-linf": ("cifar10_resnet20_standard", "linf", 1 / 255),
    "standard-l2": ("cifar10_resnet20_standard", "l2", 0.15),
}


def row(name: str, setting: str, images: int, with_autoattack: bool) -> list[object]:
    checkpoint, norm, eps = SETTINGS[setting]
    with np.load(CIFAR["path"]) as file:
        x = torch.from_numpy(file["images"][:images]).permute(0, 3, 1, 2).contiguous() / 255
        y = torch.from_numpy(file["labels"][:images]).long()
    net, defence = load_model(card(checkpoint)).module.eval().requires_grad_(False), DEFENCES[name]
    model = Defended(net, defence.forward)
    threat = {"eps": eps, "norm": norm, "progress": False, "preflight": False, "escalate": False}
    torch.manual_seed(0)
    by_hand = int(left_by_hand(net, defence, x, y, eps, norm).sum())
    start = time.process_time()
    (run,) = robench.evaluate(model, (x, y), "auto", **threat).runs
    seconds, records = time.process_time() - start, run.records
    left, more = torch.tensor(records["correct"].to_numpy()), "not run"
    if with_autoattack and left.any():
        try:
            theirs = robench.evaluate(model, (x[left], y[left]), "autoattack", **threat).records
            more = str((~theirs["correct"]).sum())
        except robench.RobenchError:
            more = "no gradient"
    clean = (records["stage"] != "clean").sum()
    marked = any(check.status == "fail" for check in run.manifest.checks)
    passes = records.filter(like="_passes").to_numpy().sum()
    counts = [clean, by_hand, f"{left.sum()}{' (marked)' * marked}", more]
    return [f"`{name}`", setting, *counts, f"{passes:,}", f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("defences", nargs="*", default=list(DEFENCES))
    parser.add_argument("--on", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--autoattack", action="store_true")
    arguments = parser.parse_args()
    print("| Defence | On | Clean | By hand | `auto` | `autoattack` breaks | Passes | CPU s |")
    print("|---" * 8 + "|")
    for name in arguments.defences:
        for setting in arguments.on:
            cells = row(name, setting, arguments.images, arguments.autoattack)
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
