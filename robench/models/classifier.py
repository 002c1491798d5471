"""A model with everything that belongs to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from torch import nn

from robench.models.card import Card, parse_card, written_card
from robench.models.card_text import read_yaml
from robench.models.hashing import code_hash, layer_settings, weights_hash
from robench.models.hubs import is_hub_name
from robench.models.network import Built, build_network, factory_name
from robench.models.pipeline import IMAGENET_WITH_BACKGROUND, Pipeline
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError, unknown
from robench.spec.pixels import Preprocessing
from robench.spec.plugins import existing_file
from robench.spec.presets import CONFIGS, preset_names
from robench.store.schema import digest

CARD_SUFFIXES = (".yaml", ".yml", ".json")
WEIGHTS_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".th", ".pkl")


@dataclass(frozen=True)
class Classifier:
    name: str
    module: Pipeline  # NCHW pixels in [0,1] to a tensor of logits; normalises inside
    hash: str  # of weights, code, arguments, normalisation, preprocessing, classes and surrogate
    weights_hash: str
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    classes: Classes | None = None
    expected_accuracy: float | None = None  # a fraction
    surrogate: Pipeline | None = None  # like `module`; supplies gradients in its place
    card: dict[str, Any] = field(default_factory=dict)  # for the manifest, so JSON's types only
    origin: str = ""  # which model this is, whatever its weights and code are today
    place: str = ""  # where its weights or card lie, to tell namesakes apart
    tags: dict[str, str | int | float] = field(default_factory=dict)
    reject: int | None = None  # the logit that means "abstain"


def load_model(
    source: str | Path | Mapping[str, Any] | nn.Module, name: str | None = None
) -> Classifier:
    """A shipped card's name, a hub's model, a card's path, an inline card or a module."""
    if isinstance(source, nn.Module):
        model = _from_module(source)
    elif isinstance(source, Mapping):
        with _blaming("The inline card"):
            model = _from_card(written_card(source), Path())
    elif not isinstance(source, str | Path):
        raise RobenchError(
            f"A {type(source).__name__} is not a model. Give a name, a card or an nn.Module."
        )
    elif isinstance(source, str) and is_hub_name(source) and not source.endswith(CARD_SUFFIXES):
        model = _from_card({"pretrained": source}, Path())
    else:
        path = _card_path(str(source))
        with _blaming(f"Card {path}"):
            model = _from_card(written_card(read_yaml(path)), path.parent, path.stem)
    return replace(model, name=name) if name else model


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


@contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except RobenchError as error:
        raise RobenchError(f"{culprit}: {error}") from error


def _from_module(network: nn.Module) -> Classifier:
    weights = weights_hash(network)
    return Classifier(
        name=type(network).__name__,
        module=Pipeline(network),
        hash=digest([weights, code_hash(network), layer_settings(network)]),
        weights_hash=weights,
        preprocessing=Preprocessing(channels=_first_channels(network)),
    )


def _from_card(written: dict[str, Any], folder: Path, stem: str = "") -> Classifier:
    built = build_network(parse_card(written, folder))
    card = built.card
    preprocessing = Preprocessing(
        resize=card.get("resize"),
        crop=card.get("crop"),
        interpolation=card.get("interpolation", "bilinear"),
        channels=_channels(built),
    )
    classes, weights = _without_background(card.get("classes")), weights_hash(built.network)
    identity = [_identity(built, weights), astuple(preprocessing), classes and astuple(classes)]
    surrogate = _build_surrogate(built, folder)
    if surrogate:
        identity.append(_identity(surrogate, weights_hash(surrogate.network)))
    return Classifier(
        name=card.get("name") or stem or _inline_name(card),
        module=_pipeline(built, classes),
        hash=digest(identity),
        weights_hash=weights,
        preprocessing=preprocessing,
        classes=classes,
        expected_accuracy=card.get("expected_accuracy"),
        surrogate=_pipeline(surrogate, classes) if surrogate else None,
        card=written | {"mean": card["mean"], "std": card["std"]},
    )


def _build_surrogate(main: Built, folder: Path) -> Built | None:
    source = main.card.get("surrogate")
    if source is None:
        return None
    with _blaming("Its surrogate"):
        if isinstance(source, Path):
            own = parse_card(written_card(read_yaml(source)), source.parent)
        else:
            own = parse_card(written_card(source), folder)
        if own.get("surrogate"):
            raise RobenchError("It has a surrogate of its own. Remove that.")
        for key in ("resize", "crop"):
            if key in own and own.get(key) != main.card.get(key):
                raise RobenchError(f"It gets the model's pixels, so its {key} cannot differ.")
        inherited = ["factory", "args", "mean", "std"] if "pretrained" not in own else []
        if inherited and "weights" not in own:
            inherited += ["weights", "weights_key", "unsafe_pickle"]
        defaults = cast(Card, {key: value for key, value in main.card.items() if key in inherited})
        return build_network(defaults | own, donor=main.network)


def _identity(built: Built, weights: str) -> list[object]:
    return [weights, code_hash(built.network), built.recipe, built.card["mean"], built.card["std"]]


def _pipeline(built: Built, classes: Classes | None) -> Pipeline:
    count = len(classes.names) if classes else None
    return Pipeline(built.network, built.card["mean"], built.card["std"], count)


def _without_background(classes: Classes | None) -> Classes | None:
    """As the pipeline drops that logit, the list drops its name."""
    if classes and len(classes.names) == IMAGENET_WITH_BACKGROUND:
        imagenet = imagenet_classes()
        return imagenet if classes.names[1:] == imagenet.names else classes
    return classes


def _inline_name(card: Card) -> str:
    if weights := card.get("weights"):
        return weights.stem
    return card.get("pretrained") or factory_name(card)


def _channels(built: Built) -> int | None:
    """A single mean may be meant for all channels, so the first convolution outranks it."""
    listed = len(built.card["mean"] or ())
    inferred = listed if listed > 1 else _first_channels(built.network) or listed
    return built.card.get("channels") or inferred or None


def _first_channels(network: nn.Module) -> int | None:
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    return first.in_channels if first and first.in_channels in (1, 3) else None
