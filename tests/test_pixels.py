import numpy as np
import pytest
from PIL import Image
from torchvision import transforms

from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest", "lanczos"])
@pytest.mark.parametrize(
    ("resize", "crop"),
    [(32, 28), (33, None), (None, 24), ((20, 31), None), (24, (17, 31)), (20, 27), (None, None)],
)
def test_pixels_equal_torchvisions(resize, crop, interpolation):
    mode = transforms.InterpolationMode(interpolation)
    steps = [transforms.Resize(resize, mode)] if resize else []
    reference = transforms.Compose(steps + ([transforms.CenterCrop(crop)] if crop else []))
    preprocessing = Preprocessing(resize, crop, interpolation)
    for shape in [(37, 50, 3), (50, 37, 3), (32, 32, 3), (15, 91, 3), (21, 18), (33, 35)]:
        image = Image.fromarray(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
        np.testing.assert_array_equal(preprocessing(image), reference(image))


def test_unknown_interpolation_names_the_nearest():
    with pytest.raises(RobenchError, match="Did you mean 'bicubic'"):
        Preprocessing(interpolation="cubic")
