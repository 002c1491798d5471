"""Keeps a copy of a model in step with weights that change.

Building a copy takes longer than a small attack, but nearly all of that is Python. The tensor
operations that lead from the model's weights to the copy's are quick, and can be run again.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from robench.runtime.device import ModelFn
from robench.search.choice import Probe
from robench.search.model import Search

COPIES = (torch.ops.aten.clone, torch.ops.aten._to_copy)


class Tape(TorchDispatchMode):
    """Records operations with the memory that they read and wrote."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Any, Any, Any, list[Any]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            # Aliases, which stay with the memory when a tensor's `data` is replaced.
            read, named, made = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))
            self.steps.append(
                (func, read, named, [] if func._schema.is_mutable else tree_leaves(made))
            )
        return result

    def replay(self) -> None:
        for func, args, kwargs, made in self.steps:
            result = args[0] if func.overloadpacket in COPIES else func(*args, **kwargs)
            for kept, new in zip(made, tree_leaves(result), strict=False):
                if isinstance(kept, Tensor):
                    kept.copy_(new)


class TapingProbe(Probe):
    """Holds the tape of the copies that it has verified."""

    tape: Tape | None = None

    def verified(self, draft: Search, build: Callable[[], ModelFn]) -> Search | None:
        tape = Tape()

        def taped() -> ModelFn:
            with tape:
                return build()

        search = super().verified(draft, taped)
        if search:  # one search may be built on another
            tape.steps[:0] = self.tape.steps if self.tape else []
            self.tape = tape
        return search
