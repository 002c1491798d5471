"""A linear model's true distances to its boundaries inside [0,1], by SciPy and by counting."""

import numpy as np
import torch
from scipy import optimize
from toys import linear


def to_plane(image, slope, rise, norm):
    """The least size of a move that gains `rise` along `slope`, or infinity."""
    weight, room = np.abs(slope), np.where(slope > 0, 1 - image, image)
    if (weight * room).sum() <= rise:
        return np.inf
    if norm == "l0":
        gains = np.sort((weight * room).sum(0).ravel())[::-1]
        return 1 + np.searchsorted(gains.cumsum(), rise, "right")
    weight, room = weight.ravel(), room.ravel()
    if norm == "l1":
        box = np.c_[0 * room, room]
        return optimize.linprog(np.ones(len(room)), [-weight], [-rise], bounds=box).fun
    pace = weight if norm == "l2" else 1
    time = optimize.brentq(lambda t: weight @ np.minimum(t * pace, room) - rise, 0, 1e9)
    return np.linalg.norm(np.minimum(time * pace, room), 2 if norm == "l2" else np.inf)


def distances(model, x, y, norm):
    with torch.no_grad():
        weights, logits = model[1].weight.view(-1, *x.shape[1:]).double().numpy(), model(x).numpy()
    return np.array(
        [
            min(
                to_plane(image, weights[other] - weights[label], z[label] - z[other], norm)
                for other in range(len(z))
                if other != label
            )
            for image, label, z in zip(x.double().numpy(), y.tolist(), logits, strict=True)
        ]
    )


def sizes(delta, norm):
    if norm == "l0":
        return (delta != 0).any(1).flatten(1).sum(1).double()
    return delta.flatten(1).double().norm(p=float(norm[1:]), dim=1)


def saturated(classes, images):
    """A linear model and its images, with a third of their values at an end of the range."""
    model, x, _ = linear(classes, images=images)
    scatter = torch.randn(x.shape, generator=torch.Generator().manual_seed(1))
    x = ((x + scatter / 2).clamp(0, 1) * 255).round() / 255
    return model, x, model(x).argmax(1)
