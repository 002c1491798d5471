"""Less arithmetic for an engine that works in float32 on a CPU, whose kernels are at their peak."""

from dataclasses import replace

import torch

from robench.engine.loop import Engine
from robench.engine.prepared import PreparedModel
from robench.search.backward import with_cheaper_backward
from robench.search.thrift import thrifty

FEWEST_MULTIPLY_ADDS = 2e7  # for an image; below, intercepting the calls costs what it saves


def economised(engine: Engine, prepared: PreparedModel) -> Engine:
    suits = prepared.copyable and prepared.images.dtype == torch.float32
    if not suits or prepared.profile.launches_kernels or engine.search.rounded:
        return engine
    if prepared.cost.multiply_adds < FEWEST_MULTIPLY_ADDS:
        return engine
    search = thrifty(engine.search, prepared.probe) or engine.search
    opener = own = engine.opener
    if own:
        draft = replace(own, name=f"{own.name}, with a cheaper backward pass")
        opener = prepared.probe.verified(draft, lambda: with_cheaper_backward(own.model)) or own
    return replace(engine, search=search, exact=search, opener=opener)
