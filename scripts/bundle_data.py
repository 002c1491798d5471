"""Rebuild the data in robench/bundled from its sources, which CREDITS.md there lists.

python scripts/bundle_data.py FASHION_MNIST_FOLDER SKIMAGE_DATA_FOLDER
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from timm.data import ImageNetInfo

from robench.data.sample import FASHION_SAMPLE, PHOTO_LABELS
from robench.data.standard import read_idx
from robench.spec.classes import IMAGENET_TABLE

SAMPLE_SIZE = 1000


def bundle_imagenet_classes() -> None:
    info = ImageNetInfo("imagenet-1k")
    lines = [f"{wnid} {info.label_name_to_description(wnid)}\n" for wnid in info.label_names()]
    IMAGENET_TABLE.write_text("".join(lines), encoding="utf-8")


def bundle_fashion_mnist(folder: Path) -> None:
    np.savez_compressed(
        FASHION_SAMPLE,
        images=read_idx(folder / "t10k-images-idx3-ubyte.gz")[:SAMPLE_SIZE],
        labels=read_idx(folder / "t10k-labels-idx1-ubyte.gz")[:SAMPLE_SIZE],
    )


def bundle_photos(folder: Path) -> None:
    for photo in PHOTO_LABELS:
        shutil.copyfile(folder / photo.name, photo)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fashion_mnist", type=Path, help="holds t10k-images-idx3-ubyte.gz")
    parser.add_argument("skimage_data", type=Path, help="skimage/data of a scikit-image wheel")
    arguments = parser.parse_args()
    bundle_imagenet_classes()
    bundle_fashion_mnist(arguments.fashion_mnist)
    bundle_photos(arguments.skimage_data)
