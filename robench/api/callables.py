"""A class for each attack whose YAML file names a `callable`, and torchattacks' other names."""

from robench.api.batch_attack import BatchAttack
from robench.api.protocol import Protocol
from robench.spec.arguments import Signature, signatures


def class_for(signature: Signature, module: str) -> type[BatchAttack]:
    base = Protocol if "version" in signature.takes else BatchAttack
    members = {"signature": signature, "__module__": module, "__doc__": BatchAttack.__doc__}
    return type(signature.name, (base,), members)


CALLABLES = {name: class_for(one, "robench") for name, one in signatures().items()}
