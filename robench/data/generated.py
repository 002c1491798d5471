"""Corruptions of any images, made by the imagecorruptions library with ImageNet-C's constants."""

from importlib.metadata import PackageNotFoundError, version

import numpy as np
import torch
from torch import Tensor

from robench.spec.corruptions import Corruption
from robench.spec.errors import RobenchError, first_line

LIBRARY = "imagecorruptions-imaug"
SMALLEST_SIDE = 32  # that the library takes
OWN_GENERATOR = ("impulse_noise", "glass_blur")  # the others draw from NumPy's global one


def generator_name() -> str:
    try:
        name = f"{LIBRARY} {version(LIBRARY)}"
        import imagecorruptions  # noqa: F401
    except (PackageNotFoundError, ImportError) as error:
        raise RobenchError(
            f"Corruptions of this data set must be generated, which needs {LIBRARY} "
            f"({first_line(error)}). Run pip install {LIBRARY}, or use "
            "dataset=cifar10c, cifar100c or imagenetc."
        ) from error
    return name


def corrupted(pixels: Tensor, corruption: Corruption, seeds: list[int]) -> Tensor:
    """NCHW pixels as uint8, each image by its own seed. This reseeds NumPy's global generator."""
    _, channels, height, width = pixels.shape
    if channels not in (1, 3):
        raise RobenchError(f"Corruptions need grey or RGB images; these have {channels} channels.")
    if pixels.is_floating_point():
        pixels = (pixels * 255).round().to(torch.uint8)
    down, across = (max(SMALLEST_SIDE - side, 0) for side in (height, width))
    top, left = down // 2, across // 2
    margins = ((0, 0), (top, down - top), (left, across - left), (0, 0))
    padded, results = np.pad(pixels.permute(0, 2, 3, 1).numpy(), margins, "edge"), []
    for image, seed in zip(padded, (seed % 2**32 for seed in seeds), strict=True):
        result = _one(image, corruption, seed)
        # Grey comes back as RGB. One channel keeps the noise's full strength, as a mean would not.
        results.append(result[top : top + height, left : left + width, :channels])
    return torch.from_numpy(np.stack(results)).permute(0, 3, 1, 2)


def _one(image: np.ndarray, corruption: Corruption, seed: int) -> np.ndarray:
    from imagecorruptions import corrupt

    np.random.seed(seed)
    options = {"seed": seed} if corruption.name in OWN_GENERATOR else {}
    # A small image may get no drop of spatter. The library then divides 0 by 0, and returns black.
    with np.errstate(invalid="raise" if corruption.name == "spatter" else None):
        try:
            return corrupt(image, corruption.severity, corruption.name, **options)
        except FloatingPointError:
            return image
