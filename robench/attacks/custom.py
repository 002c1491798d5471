"""The user's own attack, as a function that returns a batch of images."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from robench.attacks.base import Attack
from robench.runtime.rows import Rows
from robench.spec.errors import RobenchError, first_line


@dataclass(frozen=True, kw_only=True)
class CustomAttack(Attack):
    """Does all its work in `init`, so its output goes straight to the judge."""

    name: str
    function: Callable[..., Tensor]  # of images, labels and eps, and `targets` if there are any

    def init(self, rows: Rows) -> Rows:
        point = rows["clean"].clone()
        for eps in rows["eps"].unique():
            same = rows["eps"] == eps
            point[same] = self._call(rows, same, eps.item())
        return {"point": point}

    def _call(self, rows: Rows, which: Tensor, eps: float) -> Tensor:
        images = rows["clean"][which].contiguous()
        targets = {"targets": rows["target"][which]} if "target" in rows else {}
        try:
            with torch.enable_grad():
                result = self.function(images, rows["label"][which], eps, **targets)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise RobenchError(
                f"The attack {self.name} failed with {first_line(error)}. It is called as "
                "attack(model, images, labels, eps), with targets= in a targeted run."
            ) from error
        if not isinstance(result, Tensor) or result.shape != images.shape:
            raise RobenchError(
                f"The attack {self.name} must return one tensor shaped like its images, "
                f"{tuple(images.shape)}."
            )
        return result.detach().to(images)
