"""Fast, verified adversarial robustness evaluation of image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robench.api.checklist import check as check
    from robench.api.corruptions import corruptions as corruptions
    from robench.api.evaluation import evaluate as evaluate
    from robench.api.evaluation import score as score
    from robench.api.result import Result as Result
    from robench.spec.errors import RobenchError as RobenchError

__version__ = "0.2.0"

_HOMES = {
    "Result": "api.result",
    "RobenchError": "spec.errors",
    "check": "api.checklist",
    "corruptions": "api.corruptions",
    "evaluate": "api.evaluation",
    "score": "api.evaluation",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` and `report` never wait for torch."""
    if name in _HOMES:
        return getattr(import_module(f"robench.{_HOMES[name]}"), name)
    if name == "__all__":
        return [*_HOMES, *import_module("robench.api.callables").CALLABLES]
    if name[0].isupper() and name in (found := import_module("robench.api.callables").CALLABLES):
        return found[name]
    raise AttributeError(f"module 'robench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*globals(), *__getattr__("__all__")]
