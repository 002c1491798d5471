"""Compiles a search model, for jobs long enough to repay it."""

import time
from dataclasses import replace

import torch
from torch import Tensor

from robench.runtime.device import ModelFn
from robench.search.choice import Probe
from robench.search.model import Search
from robench.spec.errors import first_line


def compiled(search: Search, images: Tensor, labels: Tensor, refused: dict[str, str]) -> Search:
    """`search` with a compiled model, if that works, agrees and is faster.

    Where batches have fixed shapes it serves them all, and elsewhere the full ones.
    """
    sizes, draft = search.sizes, replace(search, name=f"{search.name}, compiled", is_judge=False)
    full = torch.arange(sizes.most, device=images.device) % len(images)
    probe = Probe(search, images[full], labels[full], refused)

    def build() -> ModelFn:
        fused = torch.compile(search.model, dynamic=False)

        def model(batch: Tensor) -> Tensor:
            if draft.name not in refused and (sizes.fixed or len(batch) == sizes.most):
                try:  # each shape is compiled when it first comes, and may fail then
                    return fused(batch)
                except Exception as error:
                    refused[draft.name] = first_line(error)
            return search.model(batch)

        return model

    faster = probe.verified(draft, build)
    if faster and draft.name not in refused and _seconds(probe, faster) < _seconds(probe, search):
        return replace(faster, tolerance=max(search.tolerance, faster.tolerance))
    refused.setdefault(draft.name, "it was no faster")
    return search


def _seconds(probe: Probe, search: Search) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        probe.seen_by(search)["loss"].sum().item()  # reading a value waits for the device
        times.append(time.perf_counter() - start)
    return min(times)
