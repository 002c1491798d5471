"""Loading one model or many, in bounded memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from torch import Tensor, nn

from robench.models.card import Tags, parse_tags
from robench.models.classifier import Classifier, from_card, from_module
from robench.models.holding import Shelved, plain_parts
from robench.models.pipeline import Pipeline
from robench.models.sources import CardSource, card_sources
from robench.spec.cards import is_card
from robench.spec.errors import RobenchError
from robench.store.schema import digest

RESIDENT_BYTES = 1 << 30  # past this much in weights, further cards are loaded when they are used


def load_model(source: Any, name: str | None = None, tags: Tags | None = None) -> Classifier:
    """A shipped card's name, a hub's model, a card's path, an inline card or a module."""
    (load, *others) = _loaders(source, name, tags)
    if others:
        raise RobenchError(
            f"The weights match {len(others) + 1} files. Name one, or use load_models."
        )
    return load()


def load_models(model: Any, tags: Tags | None = None) -> list[Classifier]:
    """From one model, a list, or a dict by name. A pattern gives a model for each of its files."""
    distinct = {}
    for one in each_model(model, tags):
        distinct[one.origin, one.hash, None if one.card else id(one.module.network)] = one
    # Modules of one call that look alike are left for their behaviour to tell apart.
    uses = Counter(origin for origin, _, _ in distinct)
    return [replace(one, origin="") if uses[one.origin] > 1 else one for one in distinct.values()]


def each_model(model: Any, tags: Tags | None = None) -> Iterator[Classifier]:
    named: list[tuple[Any, str | None]]
    if isinstance(model, Mapping) and not is_card(model):
        named = [(source, str(name)) for name, source in model.items()]
    else:
        named = [(one, None) for one in (model if isinstance(model, list | tuple) else [model])]
    if not named:
        raise RobenchError("The list of models is empty. Name one, such as resnet18.")
    resident = 0
    for load in [load for source, name in named for load in _loaders(source, name, tags)]:
        one = load()
        yield _shelved(one, load) if one.card and resident > RESIDENT_BYTES else one
        resident += sum(weight.nbytes for weight in one.module.parameters()) if one.card else 0


def _loaders(source: Any, name: str | None, tags: Tags | None) -> list[Callable[[], Classifier]]:
    sources = [source] if isinstance(source, nn.Module) else card_sources(source)
    return [partial(_load, one, name, parse_tags(tags)) for one in sources]


def _load(source: nn.Module | CardSource, name: str | None, tags: Tags, *data: Any) -> Classifier:
    if isinstance(source, nn.Module):
        model = from_module(source)
    else:
        with source.blamed():
            model = from_card(source, *data)
    if model.zero_shot:
        model = replace(model, for_data=partial(_load, source, name, tags))
    if not name and not tags:
        return model
    name, tags = name or model.name, model.tags | tags
    origin = digest([name, tags, model.origin if model.card else None])
    return replace(model, name=name, tags=tags, origin=origin)


def _shelved(model: Classifier, load: Callable[[], Classifier]) -> Classifier:
    fetch = partial(_fetch, load, model.weights_hash)
    parts = {part: getattr(model, part) for part in ("module", "surrogate")}
    stand_ins: Any = {part: one and _Shelf(one, fetch, part) for part, one in parts.items()}
    if for_data := model.for_data:
        stand_ins["for_data"] = lambda *data: _shelved(for_data(*data), partial(for_data, *data))
    return replace(model, **stand_ins)


@lru_cache(1)
def _fetch(load: Callable[[], Classifier], weights_hash: str) -> Classifier:
    model = load()
    if model.weights_hash != weights_hash:
        raise RobenchError(f"{model.place} has changed since the start. Repeat the command.")
    for module in filter(None, (model.module, model.surrogate)):
        for entries, name, plain in [one for part in module.modules() for one in plain_parts(part)]:
            entries[name] = plain  # for good, as this copy is ours
    return model


class _Shelf(Pipeline, Shelved):
    def __init__(self, real: Pipeline, fetch: Callable[[], Classifier], part: str) -> None:
        super().__init__(nn.Identity())
        self.mean, self.std, self.fetch = real.mean, real.std, lambda: getattr(fetch(), part)

    def forward(self, x: Tensor) -> Tensor:
        return self.fetch()(x)
