"""From an image in any form to the HWC array that a model takes."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from robench.data.source import Raw
from robench.spec.errors import RobenchError, first_line
from robench.spec.pixels import Preprocessing

MAX_PIXELS = 80_000_000
# Pillow knows more formats, but hands some to other programs: EPS is code for Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
LUMA = (0.299, 0.587, 0.114)


class UnreadableImage(RobenchError):
    """The message continues a sentence that starts with the image's name."""


def decode(raw: Raw, upright: bool = False) -> Image.Image | np.ndarray:
    """A grey or RGB photo, or an array for arrays and for photos deeper than 8 bits."""
    if isinstance(raw, np.ndarray):
        _check_size(*raw.shape[:2])
        return raw
    try:
        if isinstance(raw, Image.Image):
            return _plain_mode(raw)
        with raw.open("rb") if isinstance(raw, Path) else io.BytesIO(raw) as file:
            image = Image.open(file, formats=FORMATS)
            _check_size(image.height, image.width)
            image.load()
        return _plain_mode(ImageOps.exif_transpose(image) if upright else image)
    except UnreadableImage:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"is above the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(f"is corrupt, or not one of {', '.join(FORMATS)}") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise UnreadableImage(f"cannot be decoded ({first_line(error)})") from error


def channel_count(image: Image.Image | np.ndarray) -> int:
    return image.shape[2] if isinstance(image, np.ndarray) else len(image.getbands())


def prepare(
    image: Image.Image | np.ndarray, preprocessing: Preprocessing, channels: int
) -> np.ndarray:
    """Arrays of the final size count as preprocessed already. Photos never do."""
    if isinstance(image, Image.Image):
        return _preprocessed(_with_channels(image, channels), preprocessing)
    if image.shape[2] != channels:
        image = _array_with_channels(image, channels)
    if image.shape[:2] == preprocessing.size or not (preprocessing.resize or preprocessing.crop):
        return image
    if image.dtype == np.uint8 and channels == 3:
        return _preprocessed(Image.fromarray(image), preprocessing)
    planes = image if image.dtype == np.uint8 else image.astype(np.float32)
    done = [_preprocessed(Image.fromarray(planes[..., c]), preprocessing) for c in range(channels)]
    result = np.concatenate(done, axis=2).astype(image.dtype)
    return result if image.dtype == np.uint8 else result.clip(0, 1)  # bicubic overshoots


def _preprocessed(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    _check_size(*preprocessing.resized(image.height, image.width), " once resized")
    return np.atleast_3d(np.asarray(preprocessing(image)))


def _check_size(height: int, width: int, when: str = "") -> None:
    if height * width > MAX_PIXELS:
        raise UnreadableImage(
            f"has {height}x{width} pixels{when}, above the limit of {MAX_PIXELS:,}"
        )


def _plain_mode(image: Image.Image) -> Image.Image | np.ndarray:
    if image.mode in ("L", "RGB"):
        return image
    if image.mode[0] in "IF":  # converting these would clip at 255
        white = 1 if image.mode == "F" else 65535
        pixels = np.atleast_3d(np.asarray(image, np.float32) / white)
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise UnreadableImage(f"has values outside 0 to {white}")
        return pixels
    if image.mode == "P":  # straight to RGB, Pillow warns about transparency
        image = image.convert("RGBA")
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def _with_channels(image: Image.Image, channels: int) -> Image.Image:
    if channels not in (1, 3):
        raise _channel_mismatch(channel_count(image), channels)
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _array_with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    if image.shape[2] not in (1, 3, 4) or channels not in (1, 3):
        raise _channel_mismatch(image.shape[2], channels)
    if channels == 3:
        return image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]
    if image.dtype == np.uint8:
        return np.atleast_3d(np.asarray(Image.fromarray(image).convert("L")))
    return np.atleast_3d((image[..., :3] @ LUMA).astype(image.dtype).clip(0, 1))


def _channel_mismatch(found: int, channels: int) -> RobenchError:
    return RobenchError(
        f"The images have {found} channels and the model takes {channels}. Give it images with "
        f"{channels}; for arrays, check dataset.layout."
    )
