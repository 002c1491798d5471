"""Building the trained network that a card describes."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from robench.models.card import Card, check_normalisation
from robench.models.checkpoint_file import read_checkpoint
from robench.models.hashing import fingerprint, weights_hash
from robench.models.holding import placed, set_eval, unwrapped
from robench.models.hubs import load_pretrained
from robench.models.weights import load_weights
from robench.models.zero_shot import DEFAULT_PROMPTS, TwoTowers, ZeroShot
from robench.runtime.generators import seeded
from robench.spec.errors import RobenchError, first_line
from robench.spec.plugins import resolve

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Built:
    network: nn.Module
    card: Card  # completed by the hub's settings
    recipe: list[object]  # what made it, for the model's hash


def build_network(card: Card, donor: nn.Module | None = None) -> Built:
    """In float32 and eval mode, on the CPU. `donor` has the weights if the card names none."""
    with seeded(0, CPU), torch.inference_mode(False):
        built = _from_hub(card) if "pretrained" in card else _from_factory(card, donor)
    if "prompts" in card and not isinstance(built.network, ZeroShot):
        raise RobenchError("`prompts` is for CLIP and SigLIP models from hf/. Remove it.")
    set_eval(built.network)
    for parameter in built.network.parameters():
        parameter.requires_grad_(False)
    return built


def _from_hub(card: Card) -> Built:
    if clash := sorted({"factory", "args"} & card.keys()):
        raise RobenchError(
            f"`pretrained` brings its own network, so {clash[0]} has no place. "
            "Remove one of the two."
        )
    network, settings = load_pretrained(card["pretrained"])
    card = settings | card
    check_normalisation(card)
    if path := card.get("weights"):
        checkpoint = read_checkpoint(path, card.get("unsafe_pickle", False))
        load = partial(load_weights, checkpoint=checkpoint, key=card.get("weights_key"))
        network.load(load, card) if isinstance(network, TwoTowers) else load(network)
    if isinstance(network, TwoTowers):
        card.setdefault("prompts", DEFAULT_PROMPTS)
        network = network.classifier(card)
    return Built(network.float().cpu(), card, [])


def _from_factory(card: Card, donor: nn.Module | None) -> Built:
    if "factory" not in card:
        raise RobenchError(
            "It names no network. Add `factory: file.py:name` or `pretrained: timm/NAME`."
        )
    check_normalisation(card)
    if "weights" not in card and donor is None:
        raise RobenchError(
            "It names no weights, and an untrained network says nothing about robustness. Add "
            "`weights: FILE`, or `weights: null` if the factory loads them itself."
        )
    network = _call_factory(card)
    if path := card.get("weights"):
        checkpoint = read_checkpoint(path, card.get("unsafe_pickle", False))
        load_weights(network, checkpoint, card.get("weights_key"))
    elif "weights" not in card:
        load_weights(network, donor)
    else:
        # Trained weights come out the same under another seed. Freshly drawn ones do not.
        with seeded(1, CPU):
            again = _call_factory(card)
        if weights_hash(again) != weights_hash(network):
            raise RobenchError(
                "It says `weights: null`, but the factory returns random weights. Add "
                "`weights: FILE`, or make the factory load all of them."
            )
    code = [factory_name(card), fingerprint(resolve(*card["factory"]))[0]]
    return Built(network, card, [code, card.get("args", {})])


def factory_name(card: Card) -> str:
    return card["factory"][0].rpartition(":")[2]


def _call_factory(card: Card) -> nn.Module:
    name, factory = card["factory"][0], resolve(*card["factory"])
    if isinstance(factory, nn.Module) or not callable(factory):
        raise RobenchError(f"{name} is not a function or class. Name one that builds the network.")
    try:
        network = factory(**card.get("args", {}))
    except (Exception, SystemExit) as error:
        raise RobenchError(f"{name} failed ({first_line(error)}). Check it and args.") from error
    if not isinstance(network, nn.Module):
        raise RobenchError(f"{name} returned a {type(network).__name__}. Return an nn.Module.")
    return placed(unwrapped(network), CPU).float()
