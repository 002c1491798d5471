"""`from robench import torchattacks`: the callables, with torchattacks' defaults throughout."""

from robench.api.callables import class_for
from robench.spec.arguments import signatures

__all__ = list(signatures())
globals().update(
    {name: class_for(one.as_in_torchattacks(), __name__) for name, one in signatures().items()}
)
