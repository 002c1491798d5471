"""The keys of a model card, and what each may hold."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict, cast

from robench.models.card_text import plain
from robench.spec.classes import Classes, imagenet_classes, read_classes
from robench.spec.errors import RobenchError, unknown
from robench.spec.pixels import Preprocessing
from robench.spec.plugins import existing_file
from robench.spec.radii import exact

MAX_SIDE = 8192

Size = int | tuple[int, int] | None


class Card(TypedDict, total=False):
    """Checked settings. A key that the card leaves out is absent, which differs from null."""

    name: str
    pretrained: str
    factory: tuple[str, Path]  # with the folder that it is relative to
    args: dict[str, Any]
    weights: Path | None
    weights_key: str | None
    unsafe_pickle: bool
    mean: list[float] | None
    std: list[float] | None
    resize: Size
    crop: Size
    interpolation: str
    channels: int | None
    classes: Classes | None
    expected_accuracy: float | None
    surrogate: Path | dict[str, Any] | None


def written_card(data: object) -> dict[str, Any]:
    """The card as its author wrote it, in JSON's types and with keys in lower case."""
    entries = plain(data)
    if not isinstance(entries, dict) or not entries:
        raise RobenchError(
            "It has no settings. Write lines such as `factory: net.py:build`, with a space after "
            "the first colon."
        )
    written = {key.strip().lower(): value for key, value in entries.items()}
    if len(written) < len(entries):
        raise RobenchError("It sets a key twice, in different letter case. Keep one.")
    return written


def parse_card(written: dict[str, Any], folder: Path) -> Card:
    readers: dict[str, Callable[[str, Any], Any]] = {
        "name": _text,
        "pretrained": _text,
        "factory": lambda key, value: (_text(key, value), folder),
        "args": _arguments,
        "weights": _or_null(lambda key, value: existing_file(_text(key, value), folder)),
        "weights_key": _or_null(_text),
        "unsafe_pickle": _flag,
        "mean": _or_null(_statistics),
        "std": _or_null(_statistics),
        "resize": _or_null(_size),
        "crop": _or_null(_size),
        "interpolation": _interpolation,
        "channels": _or_null(_channels),
        "classes": _or_null(lambda key, value: _classes(value, folder)),
        "expected_accuracy": _or_null(_accuracy),
        "surrogate": _or_null(lambda key, value: _surrogate(value, folder)),
    }
    for key in written:
        if key not in readers:
            raise unknown("key", key, readers)
    return cast(Card, {key: readers[key](key, value) for key, value in written.items()})


def check_normalisation(card: Card) -> None:
    if "mean" not in card or "std" not in card:
        raise RobenchError(
            "It must state mean and std, as used in training. If the model takes [0,1] pixels or "
            "normalises inside, write `mean: null` and `std: null`."
        )
    mean, std, channels = card["mean"], card["std"], card.get("channels")
    if (mean is None) != (std is None):
        raise RobenchError("Only one of mean and std is null. Give both or neither.")
    if mean and std and len({len(mean), len(std), channels or 1} - {1}) > 1:
        raise RobenchError(
            f"mean has {len(mean)} values and std has {len(std)}. Give one for each of the "
            f"model's {channels or 'input'} channels."
        )
    if mean and channels == 1 and len(mean) > 1:
        raise RobenchError(f"mean has {len(mean)} values, but channels is 1. Give one.")


def _wrong(key: str, value: object, wanted: str) -> RobenchError:
    shown = "null" if value is None else str(value)[:80]
    return RobenchError(f"`{key}: {shown}` is not valid. Give {wanted}.")


def _or_null(reader: Callable[[str, Any], Any]) -> Callable[[str, Any], Any]:
    def read(key: str, value: Any) -> Any:
        if value == "None":
            raise _wrong(key, value, "null, which is YAML's word for it")
        return None if value is None else reader(key, value)

    return read


def _text(key: str, value: object) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise _wrong(key, value, "a name or path")
    if not str(value).isprintable():
        raise _wrong(key, repr(value), "it on one line, and Windows paths without double quotes")
    return str(value).strip()


def _arguments(key: str, value: object) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise _wrong(key, value, "the factory's keyword arguments, such as {depth: 28}")
    return value or {}


def _flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong(key, value, "true or false")
    return value


def _statistics(key: str, value: object) -> list[float]:
    items = value if isinstance(value, list) else [value]
    try:
        numbers = [float(exact(item)) for item in items]
    except RobenchError:
        numbers = []
    if not 1 <= len(numbers) <= 4:
        wanted = "a number for each channel, with decimal points, such as [0.49, 0.48, 0.45]"
        raise _wrong(key, value, wanted)
    # No [0,1] image has a deviation of 10, and every 0-255 one has more.
    if max(numbers) > (1 if key == "mean" else 10):
        raise _wrong(key, value, "values on the [0,1] scale, such as 0.49 or 125.3/255")
    if key == "std" and not min(numbers):
        raise _wrong(key, value, "values above 0, with decimal points")
    return numbers


def _size(key: str, value: Any) -> Size:
    sides = value if isinstance(value, list) else [value]
    if len(sides) not in (1, 2) or any(type(s) is not int or not 0 < s <= MAX_SIDE for s in sides):
        raise _wrong(key, value, f"a whole number up to {MAX_SIDE}, or [height, width]")
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def _interpolation(key: str, value: object) -> str:
    return Preprocessing(interpolation=_text(key, value).lower()).interpolation


def _channels(key: str, value: object) -> int:
    if type(value) is not int or value not in (1, 3):
        raise _wrong(key, value, "1 for grey or 3 for colour")
    return value


def _classes(value: object, folder: Path) -> Classes:
    if isinstance(value, str):
        if value.lower() == "imagenet":
            return imagenet_classes()
        return read_classes(existing_file(_text("classes", value), folder))
    if not isinstance(value, list) or len(value) < 2:
        raise _wrong("classes", value, "imagenet, a file, or names in logit order between commas")
    return Classes.of([_text("classes", name) for name in value])


def _accuracy(key: str, value: object) -> float:
    text = str(value).strip()
    wrong = _wrong(key, value, "a fraction or a percentage, such as 0.915 or 91.5%")
    try:
        number = exact(text.removesuffix("%"))
    except RobenchError:
        raise wrong from None
    if number > 100:
        raise wrong
    return float(number / 100 if number > 1 or text.endswith("%") else number)


def _surrogate(value: object, folder: Path) -> Path | dict[str, Any]:
    return value if isinstance(value, dict) else existing_file(_text("surrogate", value), folder)
