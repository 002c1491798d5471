"""A model with everything that belongs to it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from robench.models.card import Card, parse_card, written_card
from robench.models.card_text import plain, read_yaml
from robench.models.hashing import network_hashes, weights_hash
from robench.models.hubs import is_hub_name
from robench.models.network import Built, build_network, factory_name
from robench.models.pipeline import IMAGENET_WITH_BACKGROUND, Pipeline
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError, unknown
from robench.spec.pixels import Preprocessing
from robench.spec.plugins import existing_file
from robench.spec.presets import CONFIGS, preset_names
from robench.spec.validation import checked
from robench.store.schema import digest

CARD_SUFFIXES = (".yaml", ".yml", ".json")
WEIGHTS_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".th", ".pkl")
PLACE_PARTS = 5

Tags = dict[str, str | int | float]
_first_origins = WeakIdKeyDictionary()  # a module that trains on is still the same model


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
    tags: Tags = field(default_factory=dict)
    reject: int | None = None  # the logit that means "abstain"


def load_models(model: Any, tags: Tags | None = None) -> list[Classifier]:
    """From one model, a list, or a dict by name. A dict with a card's keys is one inline card."""
    if isinstance(model, Mapping) and not {"factory", "pretrained", "weights"} & model.keys():
        named = [(source, str(name)) for name, source in model.items()]
    else:
        named = [(one, None) for one in (model if isinstance(model, list | tuple) else [model])]
    if not named:
        raise RobenchError("The list of models is empty. Name one, such as resnet18.")
    distinct = {}
    for source, name in named:
        one = load_model(source, name, tags)
        distinct[one.origin, one.hash, isinstance(source, nn.Module) and id(source)] = one
    # Modules of one call that look alike are left for their behaviour to tell apart.
    uses = Counter(origin for origin, _, _ in distinct)
    return [replace(one, origin="") if uses[one.origin] > 1 else one for one in distinct.values()]


def load_model(
    source: str | Path | Mapping[str, Any] | nn.Module,
    name: str | None = None,
    tags: Tags | None = None,
) -> Classifier:
    """A shipped card's name, a hub's model, a card's path, an inline card or a module."""
    if isinstance(source, nn.Module):
        model = _from_module(source)
    elif isinstance(source, Mapping):
        with _blaming("The inline card"):
            model = _from_card(written_card(source))
    elif not isinstance(source, str | Path):
        raise RobenchError(
            f"A {type(source).__name__} is not a model. Give a name, a card or an nn.Module."
        )
    elif isinstance(source, str) and is_hub_name(source) and not source.endswith(CARD_SUFFIXES):
        model = _from_card({"pretrained": source})
    else:
        path = _card_path(str(source))
        with _blaming(f"Card {path}"):
            model = _from_card(written_card(read_yaml(path)), path)
    if not name and not tags:
        return model
    name, tags = name or model.name, model.tags | checked("tags", plain(tags or {}), Tags)
    origin = digest([name, tags, None if isinstance(source, nn.Module) else model.origin])
    return replace(model, name=name, tags=tags, origin=origin)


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
    whole, layers = network_hashes(network)
    return Classifier(
        name=type(network).__name__,
        module=Pipeline(network),
        hash=whole,
        weights_hash=weights_hash(network),
        preprocessing=Preprocessing(channels=_first_channels(network), channels_guessed=True),
        origin=_first_origins.setdefault(network, layers),
    )


def _from_card(written: dict[str, Any], path: Path | None = None) -> Classifier:
    folder = path.parent if path else Path()
    built = build_network(parse_card(written, folder))
    card = built.card
    # A single mean may be meant for all channels.
    stated = card.get("channels") or (len(mean) if (mean := card["mean"]) and mean[1:] else None)
    preprocessing = Preprocessing(
        resize=card.get("resize"),
        crop=card.get("crop"),
        interpolation=card.get("interpolation", "bilinear"),
        channels=stated or _first_channels(built.network) or (1 if card["mean"] else None),
        channels_guessed=not stated,
    )
    classes, surrogate = _without_background(card.get("classes")), _build_surrogate(built, folder)
    identity = [_identity(one) for one in (built, surrogate) if one]
    return Classifier(
        name=card.get("name") or (path.stem if path else _inline_name(card)),
        module=_pipeline(built, classes),
        hash=digest([identity, astuple(preprocessing), classes and astuple(classes)]),
        weights_hash=weights_hash(built.network),
        preprocessing=preprocessing,
        classes=classes,
        expected_accuracy=card.get("expected_accuracy"),
        surrogate=_pipeline(surrogate, classes) if surrogate else None,
        card=written | {"mean": card["mean"], "std": card["std"]},
        origin=_origin(written, card, path),
        place=_place(card.get("weights") or path),
    )


def _origin(written: dict[str, Any], card: Card, path: Path | None) -> str:
    """A card that is edited stays the same model for as long as it names the same weights."""
    if path and path.parent == CONFIGS / "models":
        return digest(path.stem)
    weights = card.get("weights")
    files = [str(one.resolve()) for one in (path, weights) if one]
    if not files and "factory" in card:
        files = [str(Path.cwd())]
    choosing = ["weights_key"] if weights else ["pretrained", "factory", "args"]
    keys = choosing if path else written.keys() - {"weights"}
    return digest([files, {key: written.get(key) for key in keys}])


def _place(path: Path | None) -> str:
    """Short, and never with the home folder or the user's name in it."""
    if path is None:
        return ""
    path, home, here = path.resolve(), Path.home().resolve(), Path.cwd()
    bases = [home] if home.is_relative_to(here) else [here, home]
    base = next(filter(path.is_relative_to, bases), path.anchor)
    return "/".join(path.relative_to(base).parts[-PLACE_PARTS:])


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


def _identity(built: Built) -> list[object]:
    return [network_hashes(built.network)[0], built.recipe, built.card["mean"], built.card["std"]]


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


def _first_channels(network: nn.Module) -> int | None:
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    return first.in_channels if first and first.in_channels in (1, 3) else None
