"""A network between its normalisation and its logits."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from robench.models.own_backward import needs_own_backward, through_backward
from robench.spec.errors import RobenchError

IMAGENET_WITH_BACKGROUND = 1001
WILD_SCALES = (1, -1, 10, -10, 100, -100, 1000, -1000)


class Pipeline(nn.Module):
    """NCHW pixels in [0,1] to a tensor of logits."""

    mean: Tensor | None
    std: Tensor | None

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        class_count: int | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.class_count = class_count
        self.training = getattr(network, "training", False)  # frozen TorchScript has none
        self._learnt: dict[str, Any] = {"batch": _fixed_batch(network)}
        for name, values in (("mean", mean), ("std", std)):
            buffer = None if values is None else torch.tensor(values, dtype=torch.float32)
            self.register_buffer(name, None if buffer is None else buffer.view(1, -1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        own_backward = self._learnt.get("own_backward")
        # A tracer's stand-in for x has no gradient to ask about.
        tracing = not isinstance(x, Tensor) or torch.compiler.is_compiling()
        if own_backward is False or tracing or not (torch.is_grad_enabled() and x.requires_grad):
            return self._run(x)
        if own_backward is None:
            logits = self._run(x)
            self._learnt["own_backward"] = needs_own_backward(self._run, self.network, x, logits)
            if not self._learnt["own_backward"]:
                return logits
        return through_backward(self._run, self.network, x)

    def normalise(self, x: Tensor) -> Tensor:
        return x if self.mean is None or self.std is None else (x - self.mean) / self.std

    def logits(self, output: object, images: int = 0) -> Tensor:
        """The logits in what the network returned, without ImageNet's background class."""
        logits = output if isinstance(output, Tensor) else self._pick(output)
        if logits.ndim < 2:  # after squeeze(): one logit for each image, or a batch of one
            logits = logits.reshape((-1, 1) if logits.numel() == images else (1, -1))
        extra = logits.ndim == 2 and logits.shape[1] == IMAGENET_WITH_BACKGROUND
        return logits[:, 1:] if extra and self.class_count in (None, 1000) else logits

    def _run(self, x: Tensor) -> Tensor:
        logits = self._outputs(x)
        if logits.shape[1:] == (1,) and logits.is_floating_point():
            other = 1 - logits if self._gives_a_probability(x) else torch.zeros_like(logits)
            return torch.cat([other, logits], 1)
        return logits

    def _outputs(self, x: Tensor) -> Tensor:
        x, size = self.normalise(x), self._learnt["batch"]
        if not size:
            return self.logits(self.network(x), x.shape[0])
        parts = torch.cat([x, x[:1].expand(-len(x) % size, -1, -1, -1)]).split(size)
        return torch.cat([self.logits(self.network(part), size) for part in parts])[: len(x)]

    def _gives_a_probability(self, x: Tensor) -> bool:
        """Of a network with one output. A logit leaves [0,1] on some images, if only wild ones."""
        if "probability" not in self._learnt:
            noise = torch.rand(x.shape[1:], generator=torch.Generator().manual_seed(0)).to(x)
            wild = torch.stack([one * scale for scale in WILD_SCALES for one in (noise, x[0])])
            with torch.no_grad():
                outputs = torch.cat([self._outputs(one) for one in (x[:8], wild.clamp(0, 1))])
                with suppress(AssertionError, ValueError):  # it may insist on [0,1]
                    outputs = torch.cat([outputs, self._outputs(wild)])
            self._learnt["probability"] = not ((outputs < 0) | (outputs > 1)).any()
        return bool(self._learnt["probability"])

    def _pick(self, output: object) -> Tensor:
        named = output.get("logits") if isinstance(output, Mapping) else None
        named = getattr(output, "logits", named)
        if isinstance(named, Tensor):
            return named
        items = list(output.values()) if isinstance(output, Mapping) else output
        if isinstance(items, list | tuple):
            floats = [one for one in items if isinstance(one, Tensor) and one.is_floating_point()]
            taken, made = self._widths()
            tables = [one for one in floats if one.ndim == 2 or (one.ndim == 1 and 1 in made)]
            tables = [one for one in tables if _width(one) == self.class_count] or tables
            # A tuple leads with its logits by custom. A dict has no such order.
            if len(tables) == 1 or (tables and not isinstance(output, Mapping)):
                # Features are as wide as some layer's input, and logits only as one's output.
                last = [one for one in tables if _width(one) in made - taken]
                return last[0] if last and _width(tables[0]) in taken else tables[0]
        keys = f" with keys {list(output)}" if isinstance(output, Mapping) else ""
        raise RobenchError(
            f"Cannot tell the logits in the model's output, a {type(output).__name__}{keys}. "
            "Return a tensor of shape (images, classes): alone, first in a tuple, or as 'logits'."
        )

    def _widths(self) -> tuple[set[int], set[int]]:
        """Those that the network's dense layers take, and those that they make."""
        if "widths" not in self._learnt:
            shapes = [one.shape for one in self.network.parameters()]
            dense = [shape for shape in shapes if shape[2:] == (1, 1) or len(shape) == 2]
            self._learnt["widths"] = {one[1] for one in dense} - {1}, {one[0] for one in dense}
        return self._learnt["widths"]


def _width(table: Tensor) -> int:
    return table.shape[1] if table.ndim == 2 else 1


def _fixed_batch(network: nn.Module) -> int | None:
    """torch.export fixes the batch size of its example, unless told otherwise."""
    if not isinstance(network, torch.fx.GraphModule):
        return None
    example = next(iter(network.graph.find_nodes(op="placeholder"))).meta.get("val")
    size = example.shape[0] if isinstance(example, Tensor) else None
    return size if type(size) is int else None
