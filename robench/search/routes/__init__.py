"""Routes around masked gradients: other ways to differentiate the unmodified model.

They follow from what its operators do to real images, and never from a layer's or a defence's name.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from robench.search.routes.bridges import Bridge, Skipped, Smoothed, Straight, spans
from robench.search.routes.heads import HeadStream, Members, members_of
from robench.search.routes.stream import Site, layer_names
from robench.search.routes.survey import Survey, real_moves

# By the name that records give them, with their prose.
BRIDGES: dict[str, tuple[type[Bridge], str]] = {
    "straight": (Straight, "a backward pass that goes straight through"),
    "smoothed": (Smoothed, "a backward pass with the slopes measured at the scale of eps"),
    "skipped": (Skipped, "the network without those operators"),
}
PROSE = {name: prose for name, (_, prose) in BRIDGES.items()} | {
    "operators": "the operators' own derivatives",
    "logits": "the logits before their post-processing",
    "members": "the mean of the members' logits",
    "soft-vote": "the mean of the members' probabilities",
    "log": "the logarithm of the outputs",
}


@dataclass(frozen=True)
class Route:
    """A function from images to logits, like the model."""

    model: nn.Module
    names: Mapping[int, str]
    classes: int
    bridges: Mapping[Site, Bridge]
    way: str = ""  # a key of `BRIDGES`
    members: Members | None = None
    head: str = ""  # what is read in place of the output

    @property
    def name(self) -> str:
        return "+".join(filter(None, (self.way, self.head))) or "operators"

    @property
    def is_real(self) -> bool:
        """Whether the networks get the values that they get before the judge."""
        return self.way != "skipped"

    @property
    def unbridged(self) -> "Route":
        return replace(self, bridges={}, way="")

    @property
    def places(self) -> list[str]:
        """The weighted layers after which it bridges, with "" for the front."""
        ends = self.members.layers if self.members else frozenset()
        return [one for one in dict.fromkeys(s.layer for s in self.bridges) if one not in ends]

    def __call__(self, images: Tensor) -> Tensor:
        if self.is_real and not (self.head or images.requires_grad):
            return self.model(images.clone())
        stream = _Bridged(self, len(images))
        output = stream.run(self.model, images)
        if self.head == "log":
            return output.clamp_min(1e-37).log()
        if not (self.members and (heads := self.members.of(stream))):
            return output
        scores = torch.cat(heads)
        return scores.log_softmax(2).logsumexp(0) if self.head == "soft-vote" else scores.mean(0)


class _Bridged(HeadStream):
    def __init__(self, route: Route, rows: int) -> None:
        super().__init__(route.names, rows, route.classes)
        self.bridges = route.bridges
        self._wanted = {bridge.source for bridge in route.bridges.values()}
        self._sources: dict[Site, Tensor] = {}

    def meet(self, site: Site, tensor: Tensor) -> None:
        if bridge := self.bridges.get(site):
            source = self._sources.get(bridge.source)
            if source is not None and spans(source, tensor):
                self.set_shadow(tensor, bridge.shadow(source, tensor))
        if site in self._wanted:  # a copy, as the stretch may work in place
            self._sources[site] = self.shadow(tensor).clone()


def candidate_routes(
    model: nn.Module, batches: Sequence[Tensor], offsets: tuple[Tensor, Tensor], outputs: Tensor
) -> Iterator[Route]:
    """`offsets` move the first few images, which are surveyed, by eps and by far less.

    The first route has no bridges. On an honest model it is the only one, and changes nothing.
    """
    names, classes, few = layer_names(model), outputs.shape[1], batches[0][: len(offsets[0])]
    members = members_of(model, names, batches, classes)
    heads = [""]
    if members:
        heads = ["logits"] if members.count == 1 else ["members", "soft-vote"]
    elif outputs.min() >= 0 and outputs.max() <= 1:
        heads = ["log"]
    direct = Route(model, names, classes, {}, members=members)
    yield from (replace(direct, head=head) for head in heads)
    moves = real_moves(model, names, few, offsets[0]), real_moves(model, names, few, offsets[1])
    for way, (kind, _) in BRIDGES.items():
        survey = Survey(names, moves, kind)
        survey.run(model, few)
        if not survey.met_unsound:
            return
        if survey.bridges:
            bridged = replace(direct, bridges=survey.bridges, way=way)
            yield from (replace(bridged, head=head) for head in heads)
