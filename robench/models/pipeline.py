"""A network between its normalisation and its logits."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from robench.spec.errors import RobenchError

IMAGENET_WITH_BACKGROUND = 1001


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
        for name, values in (("mean", mean), ("std", std)):
            buffer = None if values is None else torch.tensor(values, dtype=torch.float32)
            self.register_buffer(name, None if buffer is None else buffer.view(1, -1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.network(self.normalise(x)))

    def normalise(self, x: Tensor) -> Tensor:
        return x if self.mean is None or self.std is None else (x - self.mean) / self.std

    def logits(self, output: object) -> Tensor:
        """The logits in what the network returned, without ImageNet's background class."""
        logits = output if isinstance(output, Tensor) else self._pick(output)
        logits = logits[None] if logits.ndim == 1 else logits  # squeeze() on a batch of one
        extra = logits.ndim == 2 and logits.shape[1] == IMAGENET_WITH_BACKGROUND
        return logits[:, 1:] if extra and self.class_count in (None, 1000) else logits

    def _pick(self, output: object) -> Tensor:
        named = output.get("logits") if isinstance(output, Mapping) else None
        named = getattr(output, "logits", named)
        if isinstance(named, Tensor):
            return named
        items = list(output.values()) if isinstance(output, Mapping) else output
        if isinstance(items, list | tuple):
            tables = [item for item in items if isinstance(item, Tensor) and item.ndim == 2]
            tables = [one for one in tables if one.shape[1] == self.class_count] or tables
            # A tuple leads with its logits by custom. A dict has no such order.
            if len(tables) == 1 or (tables and not isinstance(output, Mapping)):
                return tables[0]
        keys = f" with keys {list(output)}" if isinstance(output, Mapping) else ""
        raise RobenchError(
            f"Cannot tell the logits in the model's output, a {type(output).__name__}{keys}. "
            "Return a tensor of shape (images, classes): alone, first in a tuple, or as 'logits'."
        )
