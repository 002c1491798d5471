"""Fast, verified adversarial robustness evaluation of image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robench.api.callables import (
        APGD,
        BIM,
        FAB,
        FGSM,
        FMN,
        MIFGSM,
        PGD,
        Auto,
        AutoAttack,
        Square,
    )
    from robench.api.checklist import check
    from robench.api.evaluation import evaluate
    from robench.api.result import Result
    from robench.api.scoring import score
    from robench.spec.errors import RobenchError

__version__ = "0.1.0"
__all__ = [
    "APGD", "BIM", "FAB", "FGSM", "FMN", "MIFGSM", "PGD", "Auto", "AutoAttack", "Result",
    "RobenchError", "Square", "check", "evaluate", "score",
]  # fmt: skip

_HOMES = {
    "Result": "api.result",
    "RobenchError": "spec.errors",
    "check": "api.checklist",
    "evaluate": "api.evaluation",
    "score": "api.scoring",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` and `report` never wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'robench' has no attribute '{name}'")
    return getattr(import_module(f"robench.{_HOMES.get(name, 'api.callables')}"), name)
