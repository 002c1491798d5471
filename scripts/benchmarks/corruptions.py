"""robench against a plain loop on files in CIFAR-10-C's layout: time and peak memory.

Real test images with noise stand in for the published ones. Each side is a process of its own, and
is timed from after its imports. The plain loop has torch's defaults and batches of 100.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import measured
from benchmarks.workloads import CIFAR, card

MODEL = "cifar10_resnet20_standard"
NAMES = ("gaussian_noise",)
SIZES = (500, 2_500)  # images at each severity
BATCH = 100


def corruptions(folder: Path, device: str) -> Iterator[str]:
    for size in SIZES:
        data, outcomes = _write_sets(folder / f"corrupted_{size}", size), {}
        for side in ("plain loop", "robench"):
            command = [sys.executable, "-m", "benchmarks.corruptions", side, str(data), device]
            _, memory = measured(command, Path(__file__).parents[1])
            outcomes[side] = own = json.loads((data / "outcome.json").read_text())
            name = f"Corruptions, `{MODEL}`, {5 * len(NAMES)} sets of {size:,}: {side}"
            if side == "robench":
                plain = outcomes["plain loop"]
                apart = int(np.abs(np.subtract(own["right"], plain["right"])).sum())
                name += f", {plain['seconds'] / own['seconds']:.2f}x, counts {apart} apart"
            yield f"| {name} | {own['seconds']:.2f} s | {memory:.2f} GB |"


def _write_sets(folder: Path, size: int) -> Path:
    folder.mkdir()
    with np.load(CIFAR["path"]) as file:
        rows = np.arange(size) % len(file["labels"])
        images, labels = file["images"][rows], file["labels"][rows]
    np.save(folder / "labels.npy", np.tile(labels, 5))
    generator = np.random.default_rng(0)
    for name in NAMES:
        noises = (
            generator.integers(-8 * s, 8 * s + 1, images.shape, np.int16) for s in range(1, 6)
        )
        levels = [(images + noise).clip(0, 255).astype(np.uint8) for noise in noises]
        np.save(folder / f"{name}.npy", np.concatenate(levels))
    return folder


def _side(side: str, folder: Path, device: str) -> None:
    import torch

    from robench.api.corruptions import corruptions as ours
    from robench.models import load_model

    start = time.perf_counter()
    if side == "robench":
        data = {"name": "cifar10c", "path": folder}
        cells = ours(str(card(MODEL)), data, NAMES, device=device, progress=False).summary
        right = (cells["accuracy"] * cells["n"]).round().tolist()
    else:
        model, right = load_model(str(card(MODEL))).module.to(device).eval(), []
        labels = np.load(folder / "labels.npy")
        for name in NAMES:
            with torch.no_grad():
                batches = torch.from_numpy(np.load(folder / f"{name}.npy")).split(BATCH)
                inputs = (one.to(device).permute(0, 3, 1, 2).contiguous() / 255 for one in batches)
                predicted = torch.cat([model(x).argmax(1) for x in inputs]).cpu().numpy()
            right += (predicted == labels).reshape(5, -1).sum(1).tolist()
    outcome = {"seconds": time.perf_counter() - start, "right": right}
    (folder / "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    _side(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
