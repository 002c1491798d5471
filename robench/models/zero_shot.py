"""CLIP and SigLIP as classifiers, by the protocol of Schlarmann et al. (2024)."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from robench.models.card import Card
from robench.models.hashing import weights_hash
from robench.spec.errors import RobenchError
from robench.store.schema import digest

MODEL_TYPES = ("clip", "siglip")
DEFAULT_PROMPTS = ["a photo of a {}."]
TEXTS_AT_ONCE = 64
HALF_UP = 0.501  # ties are common, and must fall the same way on every device

_class_vectors: dict[str, Tensor] = {}  # checkpoints that differ in the image side share them


class ZeroShot(nn.Module):
    """The image side, under a head that holds all that is needed of the text side."""

    def __init__(self, both: Any, card: Card) -> None:
        super().__init__()
        self.vision_model, self.side = both.vision_model, both.config.vision_config.image_size
        self.visual_projection = getattr(both, "visual_projection", nn.Identity())
        self.interpolation = "bilinear" if card["interpolation"] == "bilinear" else "bicubic"
        self.mean, self.std = (
            nn.Buffer(torch.tensor(values).view(-1, 1, 1), persistent=False)
            for values in (card["mean"] or [0.0], card["std"] or [1.0])
        )
        self.head: nn.Linear | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.head is None:
            raise RobenchError(
                "A zero-shot model needs the names of the classes. Give dataset.classes, or "
                "`classes` in its card."
            )
        if x.shape[2:] != (self.side, self.side):
            x = self._resized(x.float())
        features = self.visual_projection(self.vision_model(pixel_values=x).pooler_output)
        return self.head(normalize(features.float()))

    def _resized(self, x: Tensor) -> Tensor:
        """As the hub's processor does it, to 8 bits after each axis, but with a smooth gradient.

        Leaving the rounding out would move SigLIP's logits by 0.3, and change its predictions.
        """
        levels = (x * self.std + self.mean) * 255
        for size in ((x.shape[2], self.side), (self.side, self.side)):
            levels = interpolate(levels, size, mode=self.interpolation, antialias=True)
            levels = levels + ((levels + HALF_UP).floor().clamp(0, 255) - levels).detach()
        return (levels / 255 - self.mean) / self.std


class TwoTowers(nn.Module):
    """What the hub has, until the classes are known."""

    def __init__(self, both: Any, tokenizer: Any) -> None:
        super().__init__()
        self.both, self.tokenizer = both, tokenizer

    def load(self, into: Callable[[nn.Module], None], card: Card) -> None:
        """Weights of the image side with or without its projection, or else of both sides."""
        for part in (self.both.vision_model, self.both):
            with suppress(RobenchError):
                into(part)
                return
        into(ZeroShot(self.both, card))

    def classifier(self, card: Card) -> ZeroShot:
        network = ZeroShot(self.both, card)
        if classes := card.get("classes"):
            vectors = self._vectors(classes.natural_names, card["prompts"])
            # SigLIP's bias is the same for all classes, and so decides nothing.
            weight = vectors * self.both.logit_scale.detach().exp()
            network.head = nn.Linear(weight.shape[1], len(weight), bias=False)
            network.head.weight.data = weight
        return network

    @torch.no_grad()
    def _vectors(self, names: list[str], prompts: list[str]) -> Tensor:
        projection = getattr(self.both, "text_projection", nn.Identity())
        texts = [prompt.replace("{}", name) for name in names for prompt in prompts]
        # SigLIP reads its text at the last of a fixed number of places.
        length = self.both.config.text_config.max_position_embeddings
        padding = "max_length" if self.both.config.model_type == "siglip" else "longest"
        tokens = self.tokenizer(texts, padding=padding, max_length=length, truncation=True)
        side = weights_hash(nn.Sequential(self.both.text_model, projection))
        if (key := digest([side, tokens["input_ids"], len(names)])) not in _class_vectors:
            parts = torch.tensor(tokens["input_ids"]).split(TEXTS_AT_ONCE)
            each = torch.cat([projection(self.both.text_model(one).pooler_output) for one in parts])
            _class_vectors[key] = normalize(normalize(each).unflatten(0, (len(names), -1)).mean(1))
        return _class_vectors[key]
