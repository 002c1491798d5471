"""How a photo becomes a model's input pixels."""

from dataclasses import dataclass

from PIL import Image

from robench.spec.errors import unknown

INTERPOLATIONS = {method.name.lower(): method for method in Image.Resampling}


@dataclass(frozen=True)
class Preprocessing:
    """Resize, then centre crop. With neither, pixels arrive unchanged."""

    resize: int | tuple[int, int] | None = None  # the short side, or (height, width)
    crop: int | tuple[int, int] | None = None
    interpolation: str = "bilinear"
    channels: int | None = None  # what the model takes, where known
    channels_guessed: bool = False  # then only photos are converted, and arrays arrive as given

    def __post_init__(self) -> None:
        if self.interpolation not in INTERPOLATIONS:
            raise unknown("interpolation", self.interpolation, INTERPOLATIONS)

    def __call__(self, image: Image.Image) -> Image.Image:
        """The same pixels as torchvision's Resize and CenterCrop give on a PIL image."""
        if self.resize:
            height, width = self.resized(image.height, image.width)
            image = image.resize((width, height), INTERPOLATIONS[self.interpolation])
        if self.crop and self.size:
            height, width = self.size
            top, left = _margin(image.height - height), _margin(image.width - width)
            image = image.crop((left, top, left + width, top + height))
        return image

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """Height and width of such an image between the resize and the crop."""
        if not isinstance(self.resize, int):
            return self.resize or (height, width)
        long = int(self.resize * max(height, width) / min(height, width))
        return (long, self.resize) if width <= height else (self.resize, long)

    @property
    def size(self) -> tuple[int, int] | None:
        """Height and width of the result, where they do not depend on the image."""
        if isinstance(self.crop, int):
            return self.crop, self.crop
        return self.crop or (self.resize if isinstance(self.resize, tuple) else None)

    def __str__(self) -> str:
        steps = []
        if isinstance(self.resize, int):
            steps.append(f"short side resized to {self.resize} ({self.interpolation})")
        elif self.resize:
            steps.append(f"resized to {self.resize[0]}x{self.resize[1]} ({self.interpolation})")
        if self.crop and self.size:
            steps.append(f"centre crop of {self.size[0]}x{self.size[1]}")
        return ", ".join(steps) or "no resize or crop"


def _margin(excess: int) -> int:
    """Where a centred crop starts. A negative start pads a small image with black."""
    return round(excess / 2) if excess >= 0 else -(-excess // 2)
