"""The bundled images, so that a first run needs no download."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from robench.data.arrays import array_source
from robench.data.files import take_files
from robench.data.source import Source
from robench.data.standard import declared_classes
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing

BUNDLED = Path(__file__).resolve().parent.parent / "bundled"
FASHION_SAMPLE = BUNDLED / "fashion_mnist_sample.npz"
CAT = BUNDLED / "chelsea.png"
# Model-labelled, as Egyptian cat, espresso and tripod.
PHOTO_LABELS = {
    CAT: "n02124075",
    BUNDLED / "coffee.png": "n07920052",
    BUNDLED / "camera.png": "n04485082",
}


def open_sample(preprocessing: Preprocessing, classes: Classes | None) -> Source:
    if classes and all(map(classes.matches, PHOTO_LABELS.values())):
        return Source(
            [photo.name for photo in PHOTO_LABELS],
            np.array(list(PHOTO_LABELS.values())),
            partial(take_files, list(PHOTO_LABELS)),
            classes=imagenet_classes(),
            title="sample photos",
            note=f"The sample has only {len(PHOTO_LABELS)} images, too few for a measurement. "
            "For a real data set add dataset=imagenette, which downloads, or "
            "dataset=imagenet dataset.path=FOLDER.",
        )
    fashion = declared_classes("fashion_mnist")
    if preprocessing.channels == 1 or (classes and all(map(classes.matches, fashion.names))):
        with np.load(FASHION_SAMPLE) as file:
            source = array_source(file["images"], file["labels"])
        return replace(source, classes=fashion, title="Fashion-MNIST sample")
    raise RobenchError(
        "dataset=sample has images only for one-channel models and ImageNet models. Choose the "
        "model's own data: dataset=cifar10, cifar100, mnist or imagenette, or dataset=folder, "
        "csv, parquet or arrays with dataset.path."
    )
