"""Fits a zero-shot model to the data: its classes, and the size at which images are attacked."""

import numpy as np

from robench.data import open_images, own_classes
from robench.data.opening import HeldData
from robench.models import Classifier
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing

SIZE_SAMPLE = 32


def fitted(model: Classifier, data: HeldData | None, seed: int) -> Classifier:
    """Other models stay as they are. The sample, like a lone photo, has ImageNet's classes."""
    if not model.for_data:
        return model
    if not (data and data.source):
        return model.for_data(model.classes or imagenet_classes(), False)
    classes = model.classes or own_classes(data)
    if not classes:
        raise RobenchError(
            f"{model.name} is a zero-shot model, and the data has only numbers for its classes. "
            "Give their names in dataset.classes."
        )
    return model.for_data(classes, _are_small(model, data, classes, seed))


def _are_small(model: Classifier, data: HeldData, classes: Classes, seed: int) -> bool:
    """Whether the images are squares of one size, below that of the model's input."""
    images = open_images(data, Preprocessing(channels=3), classes, seed)
    try:
        height, width = images.read([0]).pixels.shape[2:]
        if not height == width < min(model.preprocessing.size or [0]):
            return False
        images.read(np.linspace(0, len(images) - 1, SIZE_SAMPLE, dtype=int).tolist())
    except RobenchError:  # they differ in size
        return False
    return True
