"""Labelled images in any layout, as one model takes them. `docs/data.md` lists the layouts."""

from robench.data.image_set import Batch, ImageSet
from robench.data.opening import hold_data, open_images, own_classes
from robench.data.unlabelled import read_photo, read_pixels

__all__ = [
    "Batch",
    "ImageSet",
    "hold_data",
    "open_images",
    "own_classes",
    "read_photo",
    "read_pixels",
]
