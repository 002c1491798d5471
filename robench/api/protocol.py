"""`AutoAttack` with the original's own methods, versions and parts."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robench.api.batch_attack import BatchAttack
from robench.run.calling import check_batch
from robench.spec.arguments import COMMON, Arguments, signatures
from robench.spec.attack import attack_settings
from robench.spec.errors import RobenchError, unknown
from robench.spec.settings import BATCH_SIZE
from robench.spec.validation import checked

BATCHES_AT_ONCE = 4  # so that the late stages, which few images reach, still fill a batch
STANDARD = ["apgd-ce", "apgd-t", "fab-t", "square"]
VERSIONS = {"standard": STANDARD, "custom": [], "rand": ["apgd-ce", "apgd-dlr"]}
RANDOM_DRAWS = 20
# Each attack's part, and what it sets there.
STAGES: dict[str, tuple[str, dict[str, Any]]] = {
    "apgd-ce": ("apgd", {"loss": "ce"}),
    "apgd-dlr": ("apgd", {"loss": "dlr"}),
    "apgd-t": ("apgd_targeted", {"loss": "dlr"}),
    "fab-t": ("fab", {}),
    "square": ("square", {}),
}
PARTS = {"apgd": "APGD", "apgd_targeted": "APGD", "fab": "FAB", "square": "Square"}
CUSTOM_RESTARTS = 5  # of the original's APGD, where no version sets them


class _Part:
    """The settings of one of its attacks, as in `adversary.apgd.n_restarts = 2`."""

    arguments: Arguments

    def __init__(self, arguments: Arguments) -> None:
        vars(self)["arguments"] = arguments

    def __getattr__(self, name: str) -> Any:
        if "arguments" not in vars(self) or not self.arguments.setting(name):
            raise AttributeError(name)
        return self.arguments.value(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.arguments.setting(name) in COMMON:
            raise RobenchError(f"Set {name} on the AutoAttack itself, for all its attacks.")
        changed = self.arguments.changed({name: value})
        attack_settings(changed.attack())
        vars(self)["arguments"] = changed


class Protocol(BatchAttack):
    """Also takes the original's `attacks_to_run`, `device` and `log_path`."""

    def __init__(self, model: Any, *arguments: Any, **options: Any) -> None:
        given = self.signature.named(arguments) | options
        listed = [given.pop(key, None) for key in ("attacks_to_run", "attacks")]
        device, self._log_path = given.pop("device", None), given.pop("log_path", None)
        self._version, self._classes = given.pop("version", "standard"), given.pop("n_classes", 10)
        self._prints = given.get("verbose", True)  # the original's default, for its own methods
        if given.pop("is_tf_model", False):
            raise RobenchError("robench attacks PyTorch models only.")
        if self._version not in VERSIONS:
            raise unknown("version", self._version, VERSIONS)
        if any(listed) and self._version != "custom":
            raise RobenchError("attacks_to_run needs version='custom'.")
        self._stages = list(listed[0] or listed[1] or VERSIONS[self._version])
        self._parts = _parts(self._version, self._classes)
        super().__init__(model, **given)
        if device is not None:
            self.set_device(device)

    version = property(lambda self: self._version)
    n_classes = property(lambda self: self._classes)
    apgd = property(lambda self: self._parts["apgd"])
    apgd_targeted = property(lambda self: self._parts["apgd_targeted"])
    fab = property(lambda self: self._parts["fab"])
    square = property(lambda self: self._parts["square"])

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "verbose":
            self._prints = value

    @property
    def attacks_to_run(self) -> list[str]:
        return self._stages

    @attacks_to_run.setter
    def attacks_to_run(self, stages: list[str]) -> None:
        self._stages = list(stages)

    def __call__(self, images: Tensor, labels: Tensor | None = None, target: Any = None) -> Tensor:
        if not self._stages:
            raise RobenchError(f"Set attacks_to_run to some of {', '.join(STAGES)}.")
        self._use(self._arguments)  # its parts may have changed
        return super().__call__(images, labels, target)

    def run_standard_evaluation(
        self,
        x_orig: Tensor,
        y_orig: Tensor,
        bs: int = 250,
        return_labels: bool = False,
        state_path: Any = None,
        *,
        batch_size: int | None = None,
    ) -> Any:
        """Breaks where there are any, and the other images as they were, on their own device.

        With `return_labels` or pyautoattack's `batch_size`, also the predictions on them.
        """
        if state_path is not None:
            raise RobenchError("state_path is not supported. robench.evaluate(out=...) resumes.")
        check_batch(x_orig, y_orig)
        size, before = checked("bs", batch_size or bs, BATCH_SIZE), self._arguments
        self._use(before.changed({"batch_size": self.batch_size or size, "verbose": False}))
        try:
            parts = zip(
                *(one.split(BATCHES_AT_ONCE * size) for one in (x_orig, y_orig)), strict=True
            )
            adversarial = torch.cat([self(x, y).to(x.device) for x, y in parts])
        finally:
            self._use(before)
        predicted = self._predictions(adversarial, size).to(y_orig)
        accuracy = (predicted == y_orig).double().mean()
        self._say(f"initial accuracy: {self.clean_accuracy(x_orig, y_orig, size):.2%}")
        self._say(f"robust accuracy: {accuracy:.2%}")
        return (adversarial, predicted) if return_labels or batch_size else adversarial

    def run_standard_evaluation_individual(
        self, x_orig: Tensor, y_orig: Tensor, *arguments: Any, **options: Any
    ) -> dict[str, Any]:
        """Each attack on all the images, by name."""
        stages, found = self._stages, {}
        try:
            for stage in stages:
                self._stages = [stage]
                found[stage] = self.run_standard_evaluation(x_orig, y_orig, *arguments, **options)
        finally:
            self._stages = stages
        return found

    def clean_accuracy(self, x_orig: Tensor, y_orig: Tensor, bs: int = 250) -> float:
        return float((self._predictions(x_orig, bs) == y_orig.cpu()).double().mean())

    def _predictions(self, images: Tensor, size: int) -> Tensor:
        device = self._device or self._caller.device_for(images)
        parts = (self.inverse_normalize(part.to(device)) for part in images.split(size))
        return torch.cat([self._caller.logits(part).argmax(1).cpu() for part in parts])

    def _say(self, line: str) -> None:
        if self._prints:
            print(line)
        if self._log_path:
            with Path(self._log_path).open("a") as log:
                print(line, file=log)

    def _attacks(self, arguments: Arguments) -> list[dict[str, Any]]:
        own, chosen = arguments.attack(), _stage_settings(self._stages, self._parts)
        if not chosen or chosen == _stage_settings(STANDARD, _parts("standard", 10)):
            return [own]
        shared = {key: own[key] for key in own.keys() & {"eot"}}
        return [one | shared for one in chosen]


def _parts(version: str, classes: int) -> dict[str, _Part]:
    known, aimed = signatures(), {"n_classes": classes}
    apgd = {"rand": {"eot": RANDOM_DRAWS}, "custom": {"restarts": CUSTOM_RESTARTS}}.get(version, {})
    changes = {"apgd": apgd, "apgd_targeted": aimed, "fab": aimed}
    return {
        part: _Part(Arguments.defaults(known[name]).changed(changes.get(part, {})))
        for part, name in PARTS.items()
    }


def _stage_settings(stages: list[str], parts: dict[str, _Part]) -> list[dict[str, Any]]:
    for stage in set(stages) - set(STAGES):
        raise unknown("attack to run", stage, STAGES)
    return [parts[STAGES[one][0]].arguments.attack() | STAGES[one][1] for one in stages]
