"""From an image in any form to the HWC array that a model takes."""

import io
from contextlib import nullcontext, suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageOps, UnidentifiedImageError

from robench.data.source import DataSettings, Raw
from robench.spec.errors import RobenchError, first_line
from robench.spec.pixels import Preprocessing

MAX_PIXELS = 80_000_000
# Pillow knows more formats, but hands some to other programs: EPS is code for Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
LUMA = (0.299, 0.587, 0.114)
ORIENTATION = 0x0112  # the EXIF tag
BACKGROUNDS = (
    "Set dataset.background to what lies behind transparent pixels, such as white or black, "
    "or to ignore for the colours stored under them"
)


class ImageError(RobenchError):
    """The message continues a sentence that starts with the image's name."""

    def about(self, name: object, remedy: str) -> RobenchError:
        corrupt = isinstance(self, CorruptImage)
        return RobenchError(f"Image {name} {self}.{f' {remedy}' * corrupt}")


class CorruptImage(ImageError):
    """One that dataset.skip_corrupt may leave out."""


@dataclass(frozen=True)
class Decoding:
    """The data set's settings of these names. The defaults are torchvision's ways."""

    upright: bool = False
    background: str | None = "ignore"
    white_level: float | None = None

    @classmethod
    def of(cls, settings: DataSettings) -> "Decoding":
        return cls(*(settings[field.name] for field in fields(cls)))

    def __post_init__(self) -> None:
        try:
            if self.background not in (None, "ignore"):
                ImageColor.getrgb(str(self.background))
        except ValueError:
            raise RobenchError(f"Unknown colour '{self.background}'. {BACKGROUNDS}.") from None

    def __call__(self, raw: Raw) -> Image.Image | np.ndarray:
        """A grey or RGB photo, or an array for arrays and for photos deeper than 8 bits."""
        if isinstance(raw, np.ndarray):
            _check_size(*raw.shape[:2])
            return raw
        try:
            with nullcontext(raw) if isinstance(raw, Image.Image) else _opened(raw) as image:
                _check_size(image.height, image.width)
                if self.white_level and _is_deep(image) and image.mode[0] not in "IF":
                    raise ImageError(
                        "has 16-bit colour or alpha, of which Pillow reads only the top 8 bits, so "
                        "dataset.white_level cannot apply. Give such images as arrays"
                    )
                turned = self.upright and _is_turned(image)
                image.load()
                return self._plain(ImageOps.exif_transpose(image) if turned else image)
        except ImageError:
            raise
        except Image.DecompressionBombError as error:
            raise CorruptImage(f"is above the limit of {MAX_PIXELS:,} pixels") from error
        except UnidentifiedImageError as error:
            raise CorruptImage(f"is corrupt, or not one of {', '.join(FORMATS)}") from error
        except Exception as error:  # Pillow's decoders raise many kinds
            raise CorruptImage(f"cannot be decoded ({first_line(error)})") from error

    def effect_on(self, raw: Raw) -> str:
        """How this file's pixels may differ from the default's, by its header alone."""
        with suppress(Exception), _opened(raw) as image:  # decoding reports a corrupt one
            flattened = image.has_transparency_data and self.background != "ignore"
            return (
                " upright" * (self.upright and _is_turned(image))
                + f" on {self.background}" * flattened
                + f" white {self.white_level}" * bool(self.white_level and _is_deep(image))
            )
        return ""

    def _plain(self, image: Image.Image) -> Image.Image | np.ndarray:
        if image.mode[0] in "IF":  # converting these would clip at 255
            white = self.white_level or (1 if image.mode == "F" else 65535)
            pixels = np.atleast_3d(np.asarray(image, np.float32) / white)
            if not 0 <= pixels.min() <= pixels.max() <= 1:
                raise ImageError(
                    f"has values outside 0 to {white:g}. Set dataset.white_level to that of white"
                )
            return pixels
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        if image.has_transparency_data:
            image = image.convert("RGBA")
            if self.background != "ignore" and np.asarray(image.getchannel("A")).min() < 255:
                if self.background is None:
                    raise ImageError(f"has transparent pixels. {BACKGROUNDS}")
                image = Image.alpha_composite(Image.new("RGBA", image.size, self.background), image)
        return image if image.mode == mode else image.convert(mode)


def _opened(raw: Any) -> Image.Image:
    return Image.open(io.BytesIO(raw) if isinstance(raw, bytes) else raw, formats=FORMATS)


def _is_deep(image: Image.Image) -> bool:
    stored = str([tile[3] for tile in getattr(image, "tile", ())])  # modes such as RGB;16B
    return image.mode[0] in "IF" or ";16" in stored


def _is_turned(image: Image.Image) -> bool:
    # A PNG's own method decodes all its pixels to look behind them, where browsers do not.
    return Image.Image.getexif(image).get(ORIENTATION, 1) != 1


def channel_count(image: Image.Image | np.ndarray) -> int:
    return image.shape[2] if isinstance(image, np.ndarray) else len(image.getbands())


def prepare(
    image: Image.Image | np.ndarray, preprocessing: Preprocessing, channels: int
) -> np.ndarray:
    """Arrays of the final size count as preprocessed already. Photos never do."""
    found = channel_count(image)
    if found != channels and (found not in (1, 3, 4) or channels not in (1, 3)):
        raise RobenchError(
            f"The images have {found} channels and the model takes {channels}. Give it images "
            f"with {channels}; for arrays, check dataset.layout."
        )
    if isinstance(image, Image.Image):
        mode = "L" if channels == 1 else "RGB"
        return _preprocessed(image if image.mode == mode else image.convert(mode), preprocessing)
    if found != channels:
        image = _with_channels(image, channels)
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
        raise CorruptImage(f"has {height}x{width} pixels{when}, above the limit of {MAX_PIXELS:,}")


def _with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    if channels == 3:
        return image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]
    if image.dtype == np.uint8:
        return np.atleast_3d(np.asarray(Image.fromarray(image).convert("L")))
    return np.atleast_3d((image[..., :3] @ LUMA).astype(image.dtype).clip(0, 1))
