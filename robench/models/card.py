"""The keys of a model card, and what each may hold."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, cast

from pydantic import AfterValidator as Then
from pydantic import BeforeValidator as First
from pydantic import (
    Field,
    FiniteFloat,
    StrictBool,
    StrictInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)

from robench.models.card_text import plain
from robench.spec.classes import Classes, imagenet_classes, read_classes
from robench.spec.errors import RobenchError, unknown
from robench.spec.pixels import Preprocessing
from robench.spec.plugins import existing_file
from robench.spec.radii import exact

MAX_SIDE = 8192

Size = int | tuple[int, int] | None
Tags = dict[str, str | int | float]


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
    tags: Tags
    prompts: list[str]
    reject: int | str | None


def _file(text: str, card: ValidationInfo) -> Path:
    return existing_file(text, cast(Path, card.context))


def _class_file(text: str, card: ValidationInfo) -> Classes:
    return imagenet_classes() if text.lower() == "imagenet" else read_classes(_file(text, card))


def _prompt_lines(value: object, card: ValidationInfo) -> object:
    if not isinstance(value, str) or "{" in value:
        return value
    lines = _file(value, card).read_text("utf-8-sig").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _share(value: object) -> float:
    number = exact(str(value).strip().removesuffix("%"))
    return float(number / 100 if number > 1 or "%" in str(value) else number)


def _some(item: Any, most: int, **limits: Any) -> Any:
    """A list, or one on its own."""
    as_list = First(lambda value: value if isinstance(value, list) else [value])
    items = list[Annotated[item, Field(**limits)]]  # type: ignore[valid-type]
    return Annotated[items, Field(min_length=1, max_length=most), as_list]


_Printable = Field(pattern=r"^\P{C}+$", coerce_numbers_to_str=True)
_Text = Annotated[str, _Printable, Then(str.strip)]
_File = Annotated[_Text, Then(_file)]
_Number = Annotated[float, First(lambda value: float(exact(value)))]
_Names = Annotated[list[_Text], Field(min_length=2), Then(Classes.of)]
_Sides: Any = Annotated[
    _some(int, 2, gt=0, le=MAX_SIDE, strict=True), Then(lambda s: tuple(s) if s[1:] else s[0])
]
_PATH = "a name or path on one line, and Windows paths without double quotes"
_SIZE = f"a whole number up to {MAX_SIDE}, or [height, width]"
_EACH = "a number for each channel on the [0,1] scale, with decimal points, as in 0.49 or 125.3/255"

# For each key: what it may hold, and how to say so.
_RULES: dict[str, tuple[Any, str]] = {
    "name": (_Text, _PATH),
    "pretrained": (_Text, _PATH),
    "factory": (Annotated[_Text, Then(lambda text, card: (text, card.context))], _PATH),
    "args": (
        Annotated[dict | None, Then(lambda a: a or {})],
        "keyword arguments, as in {depth: 28}",
    ),
    "weights": (_File | None, _PATH),
    "weights_key": (_Text | None, _PATH),
    "unsafe_pickle": (StrictBool, "true or false"),
    "mean": (_some(_Number, 4, le=1) | None, _EACH),
    # No [0,1] image has a deviation of 10, and every 0-255 one has more.
    "std": (_some(_Number, 4, gt=0, le=10) | None, f"{_EACH}, above 0"),
    "resize": (_Sides | None, _SIZE),
    "crop": (_Sides | None, _SIZE),
    "interpolation": (
        Annotated[_Text, Then(lambda s: Preprocessing(interpolation=s.lower()).interpolation)],
        "a name such as bicubic",
    ),
    "channels": (Literal[1, 3] | None, "1 for grey or 3 for colour"),
    "classes": (
        Annotated[_Text, Then(_class_file)] | _Names | None,
        "imagenet, a file, or names in logit order between commas",
    ),
    "expected_accuracy": (
        Annotated[float, Field(le=1), First(_share)] | None,
        "a fraction or a percentage, such as 0.915 or 91.5%",
    ),
    "surrogate": (_File | dict | None, "a card, or the path of one"),
    "tags": (
        dict[_Text, str | StrictInt | FiniteFloat],
        "names with a number or text for each, as in {method: pgd, seed: 0}",
    ),
    "prompts": (
        Annotated[_some(str, 1000, pattern=r"\{\}"), First(_prompt_lines)],
        "texts with {} for the class, as in 'a photo of a {}.', or a UTF-8 file with one a line",
    ),
    "reject": (Annotated[StrictInt, Field(ge=0)] | str | None, "a logit's number or class name"),
}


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
    for key in written.keys() - _RULES.keys():
        raise unknown("key", key, _RULES)
    return cast(Card, {key: _checked(key, value, folder) for key, value in written.items()})


def parse_tags(tags: object) -> Tags:
    return parse_card({"tags": plain(tags or {})}, Path())["tags"]


def _checked(key: str, value: object, folder: Path) -> Any:
    kind, wanted = _RULES[key]
    if value == "None":
        raise RobenchError(f"`{key}: None` is not valid. Give null, which is YAML's word for it.")
    try:
        return TypeAdapter(kind).validate_python(value, context=folder)
    except ValidationError as error:
        for cause in (one.get("ctx", {}).get("error") for one in error.errors()):
            # A file's or a name's own message says more. That of `exact` speaks of eps.
            if isinstance(cause, RobenchError) and not str(cause).startswith("eps="):
                raise cause from None
        shown = json.dumps(value, ensure_ascii=False)[:80]
        raise RobenchError(f"`{key}: {shown}` is not valid. Give {wanted}.") from None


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
