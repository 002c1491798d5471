"""A model with everything that belongs to it."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from robench.models.card import Card, Tags, parse_card, written_card
from robench.models.card_text import read_yaml
from robench.models.hashing import network_hashes, weights_hash
from robench.models.holding import Shelved, unwrapped
from robench.models.network import Built, build_network, factory_name
from robench.models.pipeline import IMAGENET_WITH_BACKGROUND, Pipeline
from robench.models.sources import CardSource, blaming
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError
from robench.spec.pixels import Preprocessing
from robench.store.schema import digest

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
    # Of a zero-shot model: itself with a head for these classes and, if the images are small, with
    # its resize inside.
    for_data: Callable[[Classes, bool], "Classifier"] | None = None

    @property
    def zero_shot(self) -> bool:
        return "prompts" in self.card

    @property
    def shelved(self) -> bool:
        """Whether its weights are read anew for each use, as too many models are loaded."""
        return isinstance(self.module, Shelved)


def from_module(network: nn.Module) -> Classifier:
    whole, layers = network_hashes(network)
    return Classifier(
        name=type(unwrapped(network)).__name__,
        module=Pipeline(network),
        hash=whole,
        weights_hash=weights_hash(network),
        preprocessing=Preprocessing(channels=_first_channels(network), channels_guessed=True),
        origin=_first_origins.setdefault(network, layers),
    )


@torch.inference_mode(False)
def from_card(source: CardSource, names: Classes | None = None, small: bool = False) -> Classifier:
    """`names` and `small` are the arguments of `for_data`."""
    card = source.parsed()
    if names:
        card["classes"] = names
    if small and not {"resize", "crop"} & card.keys():
        card |= Card(resize=None, crop=None)
    built = build_network(card)
    card, preprocessing = built.card, _preprocessing(built)
    classes, reject = _with_reject(_without_background(card.get("classes")), card.get("reject"))
    surrogate = _build_surrogate(built, source.folder_of("surrogate"))
    identity: list[object] = [_identity(one) for one in (built, surrogate) if one]
    identity += [astuple(preprocessing), classes and astuple(classes), reject]
    weights, origin = card.get("weights"), source.origin(card.get("weights"))
    if "prompts" in card:  # with another head it is another model, not a changed one
        origin = digest([origin, classes and classes.names, card["prompts"], str(preprocessing)])
    used = {key: card.get(key) for key in ("mean", "std", "prompts") if key in card}
    return Classifier(
        name=card.get("name") or _default_name(source, card),
        module=_pipeline(built, classes),
        hash=digest(identity),
        weights_hash=weights_hash(built.network),
        preprocessing=preprocessing,
        classes=classes,
        expected_accuracy=card.get("expected_accuracy"),
        surrogate=_pipeline(surrogate, classes) if surrogate else None,
        card=source.written | used,
        origin=origin,
        place=source.place(weights),
        tags=card.get("tags", {}) | (source.fields or {}),
        reject=reject,
    )


def _preprocessing(built: Built) -> Preprocessing:
    card, mean = built.card, built.card["mean"] or []
    # A single mean may be meant for all channels. Grey images stay so for a zero-shot model.
    stated = card.get("channels") or (len(mean) if mean[1:] and "prompts" not in card else None)
    return Preprocessing(
        resize=card.get("resize"),
        crop=card.get("crop"),
        interpolation=card.get("interpolation", "bilinear"),
        channels=stated or _first_channels(built.network) or len(mean) or None,
        channels_guessed=not stated,
    )


def _with_reject(
    classes: Classes | None, reject: int | str | None
) -> tuple[Classes | None, int | None]:
    """The list of classes may leave out a last logit that means "abstain"."""
    if reject is None or (classes is None and isinstance(reject, int)):
        return classes, reject
    if classes is None:
        raise RobenchError(
            f"`reject: {reject}` needs `classes`. Add them, or give the logit's number."
        )
    if reject == len(classes.names):
        ids = classes.wordnet_ids and (*classes.wordnet_ids, "reject")
        return Classes((*classes.names, "reject"), ids), len(classes.names)
    with blaming("`reject`"):
        return classes, classes.index(reject)


def _build_surrogate(main: Built, folder: Path) -> Built | None:
    source = main.card.get("surrogate")
    if source is None:
        return None
    with blaming("Its surrogate"):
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


def _default_name(source: CardSource, card: Card) -> str:
    if path := source.path or (card.get("weights") if source.fields is None else None):
        return path.stem
    return card.get("pretrained") or factory_name(card)


def _first_channels(network: nn.Module) -> int | None:
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    return first.in_channels if first and first.in_channels in (1, 3) else None
