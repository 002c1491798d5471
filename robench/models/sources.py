"""From what the user gives as a model to the cards that it stands for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from robench.models.card import Card, Tags, parse_card, written_card
from robench.models.card_text import read_yaml
from robench.models.hubs import is_hub_name
from robench.models.patterns import is_pattern, matches
from robench.spec.errors import RobenchError, unknown
from robench.spec.plugins import existing_file
from robench.spec.presets import CONFIGS, preset_names
from robench.store.schema import digest

CARD_SUFFIXES = (".yaml", ".yml", ".json")
WEIGHTS_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".th", ".pkl")
PLACE_PARTS = 5


@dataclass(frozen=True)
class CardSource:
    """The keys of a card's file, and those given in the call, whose paths start where it runs."""

    path: Path | None = None
    in_file: dict[str, Any] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)
    fields: Tags | None = None  # from the pattern that matched its weights

    @property
    def written(self) -> dict[str, Any]:
        return _merged(self.in_file, self.given)

    def folder_of(self, key: str) -> Path:
        return self.path.parent if self.path and key not in self.given else Path()

    def parsed(self) -> Card:
        card = Card()
        for key, value in self.written.items():
            card |= parse_card({key: value}, self.folder_of(key))
        return card

    def blamed(self) -> Any:
        hub_name = not self.path and self.given.keys() == {"pretrained"}
        which = f" with {self.written['weights']}" if self.fields is not None else ""
        card = f"Card {self.path}" if self.path else "The inline card"
        return blaming("" if hub_name else card + which)

    def origin(self, weights: Path | None) -> str:
        """A card that is edited stays the same model for as long as it names the same weights."""
        home = self.path or (None if weights or "factory" not in self.given else Path())
        # Shipped cards are the same wherever robench is installed.
        files = [str(f.resolve()).removeprefix(str(CONFIGS)) for f in (weights, home) if f]
        choosing = ["weights_key", "tags", *([] if weights else ["pretrained", "factory", "args"])]
        keys = {*choosing, *self.given} - {"weights", "expected_accuracy"}
        settings = {key: self.written.get(key) for key in keys}
        return digest([files, settings])

    def place(self, weights: Path | None) -> str:
        """Short, and never with the home folder or the user's name in it."""
        if not (path := weights or self.path):
            return ""
        path, home, here = path.resolve(), Path.home().resolve(), Path.cwd()
        bases = [home] if home.is_relative_to(here) else [here, home]
        base = next(filter(path.is_relative_to, bases), path.anchor)
        return "/".join(path.relative_to(base).parts[-PLACE_PARTS:])


def card_sources(model: object) -> list[CardSource]:
    """One, or one for each file that its `weights` match."""
    source = _source(model)
    weights, folder = source.written.get("weights"), source.folder_of("weights")
    if not is_pattern(weights, folder):
        return [source]
    part = "given" if "weights" in source.given else "in_file"
    with source.blamed():
        return [
            replace(source, fields=fields, **{part: getattr(source, part) | {"weights": file}})
            for file, fields in matches(str(weights), folder)
        ]


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except RobenchError as error:
        raise RobenchError(f"{culprit}: {error}".removeprefix(": ")) from error


def _source(model: object) -> CardSource:
    if isinstance(model, Mapping):
        base = _source(model["card"]) if "card" in model else CardSource()
        own = {key: value for key, value in model.items() if key != "card"}
        with blaming("The inline card"):
            given = written_card(own) if own or not model else {}
        return replace(base, given=_merged(base.given, given))
    if not isinstance(model, str | Path):
        raise RobenchError(
            f"A {type(model).__name__} is not a model. Give a name, a card or an nn.Module."
        )
    if isinstance(model, str) and is_hub_name(model) and not model.endswith(CARD_SUFFIXES):
        return CardSource(given={"pretrained": model})
    path = _card_path(str(model))
    with blaming(f"Card {path}"):
        return CardSource(path, written_card(read_yaml(path)))


def _merged(card: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`model.args.width=4` leaves the other arguments as they are."""
    both = [k for k in ("args", "tags") if type(card.get(k)) is type(overrides.get(k)) is dict]
    return card | overrides | {key: card[key] | overrides[key] for key in both}


def _card_path(source: str) -> Path:
    shipped, suffix = preset_names("models"), Path(source).suffix.lower()
    if source in shipped:
        return CONFIGS / "models" / f"{source}.yaml"
    if suffix in WEIGHTS_SUFFIXES:
        raise RobenchError(
            f"{source} holds weights only. Write a card that gives its factory, weights, mean and "
            "std, and pass the card's path."
        )
    try:
        return existing_file(source)
    except RobenchError:
        if suffix in CARD_SUFFIXES:
            raise
        raise RobenchError(
            f"{unknown('model', source, shipped)} Or give timm/NAME, torchvision/NAME, "
            "hf/ORG/NAME or the path of a card."
        ) from None
