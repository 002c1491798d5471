"""What the command line must know of model cards, which `robench.models` reads."""

from collections.abc import Mapping

NAMING_A_NETWORK = {"card", "factory", "pretrained"}


def is_card(model: object) -> bool:
    """As opposed to a mapping from names to models."""
    return isinstance(model, Mapping) and not {*NAMING_A_NETWORK, "weights"}.isdisjoint(model)
