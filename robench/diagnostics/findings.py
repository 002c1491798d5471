"""What the gradient test found, in sentences that are fit for a paper."""

import pandas as pd

from robench.diagnostics.gradients import Diagnosis
from robench.diagnostics.routed import VIA
from robench.search.routes import PROSE

MOST_NAMED = 3
FELL_BACK = (
    "No route around it passed the gradient test, so the images left also met the full AutoAttack "
    "protocol."
)


def evidence(found: Diagnosis) -> str:
    images = f"{found.images} image{'s' * (found.images != 1)}"
    if not found.own.has_gradient:
        said = f"On {images}, the model gives no gradient"
    else:
        said = (
            f"On {images}, the gradient agrees with the real change of the loss by a cosine of "
            f"{found.own.cosine:.2f}"
        )
        if found.finer_cosine != found.own.cosine:
            said += f", and by {found.finer_cosine:.2f} at a much finer scale"
    if found.routes:
        said += f"; the best other route reaches {max(way.cosine for way in found.routes):.2f}"
    return f"{said} ({found.passes} passes)."


def where(found: Diagnosis) -> list[str]:
    routes = [way.route for way in found.routes if way.route and way.has_gradient]
    if not routes:
        return ["The gradient does not tell how the model really behaves."]
    layers = list(dict.fromkeys(layer for route in routes for layer in route.places))
    hidden = [_short(layer) for layer in layers if layer]
    more = f" and {len(hidden) - MOST_NAMED} more" * (len(hidden) > MOST_NAMED)
    places = ["in front of the network"] * ("" in layers)
    if hidden:
        places.append(f"between hidden layers (after {', '.join(hidden[:MOST_NAMED])}{more})")
    if head := routes[0].head:
        places.append("after the logits" if head in ("logits", "log") else "where members vote")
    places = places or ["where the model detaches it or gives it a backward pass of its own"]
    return [f"The gradient fails {' and '.join(places)}."]


def broken_by(routed: pd.DataFrame) -> list[str]:
    """From the records of breaks along routes."""
    names = routed.drop_duplicates("image_hash")["stage"].str.rpartition(VIA)
    if names.empty:
        return []
    parts = [
        f"{images:,} fell to {', with '.join(PROSE[part] for part in str(name).split('+'))}"
        for name, images in names[2].value_counts().items()
    ]
    return [f"Of the images that withstood the model's own gradient, {'; '.join(parts)}."]


def _short(layer: str) -> str:
    """As in the user's own module, without robench's wrappers around it."""
    return layer.partition("network.")[2] or layer
