"""One side of one workload, run in a process of its own. Prints its measurements as JSON."""

import gc
import json
import resource
import sys
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.peers import clock, run_peer
from benchmarks.workloads import Workload
from robench import evaluate
from robench.data import open_images
from robench.models import load_model
from robench.runtime.device import pick_device, profile_of
from robench.search.sizes import measure_cost


def least_passes(work: Workload, records: pd.DataFrame) -> list[float]:
    """Forward and backward for each image, had an oracle told which passes to run.

    That is the clean image, the steps to a break at the smallest radius that has one, and a whole
    run at the radius below. Their first gradient is the same.
    """
    radii = len(work.levels)
    success, steps = (records[name].to_numpy().reshape(-1, radii) for name in ("success", "step"))
    attacked = records["stage"].to_numpy()[::radii] != "clean" if not work.targeted else True
    if work.side or work.attack == "fgsm":  # no early stop
        share = np.mean(attacked)
        return [1 + share * radii * work.steps, share * (1 + radii * (work.steps - 1))]
    falls, survives = success.any(1) & attacked, ~success.all(1)
    to_break = np.maximum(steps[np.arange(len(steps)), success.argmax(1)], 1) * falls
    both = to_break + work.steps * survives
    return [1 + np.mean(both + work.queries * survives), np.mean(both - (falls & survives))]


def run_robench(work: Workload, device: str) -> dict[str, Any]:
    model, data = work.inputs(work.images)
    classifier = load_model(model)  # so that imports and downloads count as start-up
    attack: dict[str, Any] = {"name": work.attack}
    if work.attack == "bim":
        attack |= {"steps": work.steps, "early_stop": not work.side}
    settings = {"target": "dataset" if work.targeted else None, "preflight": not work.side}
    settings |= {"precision": "auto" if work.half else "fp32", "escalate": not work.side}
    gc.collect()  # of the imports' objects, which the peers' trial has behind it too
    start = clock(device)
    result = evaluate(model, data, attack, work.radii, device=device, progress=False, **settings)
    records, seconds = result.runs[0].records, clock(device) - start
    image = open_images(data, classifier.preprocessing, classifier.classes, 0).read([0]).pixels
    cost = measure_cost(classifier.module, image / 255, profile_of(torch.device("cpu")))
    passes = records.filter(like="_passes").sum() / work.images
    return result.runs[0].manifest.environment | {
        "seconds": seconds,
        "held": (~records["success"]).to_numpy().reshape(work.images, -1).tolist(),
        "passes": passes.tolist(),
        "least": least_passes(work, records),
        "flops": 2 * cost.multiply_adds * passes.sum() * work.images / seconds,
    }


def limits(device: torch.device) -> dict[str, Any]:
    """The best that a large convolution reaches, in FLOP/s."""
    profile = profile_of(device)

    def rate(dtype: torch.dtype) -> float:
        shapes = ((16 if device.type == "cpu" else 256, 256, 32, 32), (256, 256, 3, 3))
        images, kernel = (
            torch.rand(shape, device=device).to(dtype, memory_format=torch.channels_last)
            for shape in shapes
        )
        times = []
        for _ in range(8):
            start = clock(device.type)
            torch.conv2d(images, kernel, padding=1)
            times.append(clock(device.type) - start)
        return 2 * 9 * 256 * images.numel() / min(times)

    half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(profile.fast_precision(1))
    about = {"type": device.type, "name": f"{profile}, torch {torch.__version__}"}
    return about | {"single": rate(torch.float32), "half": half and rate(half)}


def main() -> None:
    side, device = sys.argv[1], pick_device(sys.argv[2])
    with profile_of(device).in_use():  # the same allocator settings for every side
        if side == "limits":
            result = limits(device)
        else:
            work = Workload(**json.loads(sys.argv[3]))
            result = (run_robench if side == "robench" else run_peer)(work, device.type)
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    memory = host if device.type == "cpu" else torch.cuda.max_memory_allocated()
    print(json.dumps(result | {"memory": memory}))


if __name__ == "__main__":
    main()
