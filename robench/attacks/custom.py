"""The user's own attack, as a function that returns a batch of images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from robench.attacks.base import Attack, Plan
from robench.attacks.stages import looped
from robench.runtime.device import out_of_memory
from robench.runtime.rows import Rows
from robench.spec.errors import RobenchError, first_line
from robench.spec.plugins import resolve
from robench.threats.norms import Norm


@dataclass(frozen=True, kw_only=True)
class CustomAttack(Attack):
    """Does all its work in `init`, so its output goes straight to the judge."""

    needs_gradient: ClassVar[bool] = False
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
        except Exception as error:
            if out_of_memory(error):
                raise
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


def plan(settings: dict[str, Any], norm: Norm, model: nn.Module) -> Plan:
    code: Any = resolved(settings["factory"])
    name = name_of(code)
    if not (isinstance(code, type) and issubclass(code, Attack)):
        function: Any = partial(code, model, **settings["args"])
        attack = CustomAttack(norm=norm, steps=0, name=name, function=function)
        return replace(looped(attack, {"name": name}), passes=200)
    try:
        return looped(code(norm=norm, **settings["args"]), {"name": name})
    except TypeError as error:
        raise RobenchError(f"Cannot build {name} ({error}). Check attack.args.") from error


def resolved(code: Any) -> Callable[..., Any]:
    return code if callable(code) else resolve(code)


def name_of(code: Any) -> str:
    return getattr(code, "__name__", type(code).__name__)
