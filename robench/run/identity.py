"""Which stored records are this model's, or this attack's.

Reading code cannot tell: closures, globals, files and the environment all escape. So each is also
asked what it does. In doubt, the work is done again.
"""

import hashlib
import uuid
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robench.attacks.custom import name_of, resolved
from robench.attacks.plans import plan_for
from robench.diagnostics.preflight import checked_logits, in_batches, spread_sample
from robench.diagnostics.preparation import no_memory
from robench.engine.chunk import Chunk
from robench.engine.judge import Judge
from robench.engine.loop import Engine
from robench.engine.model_on_data import ModelOnData
from robench.engine.sweep import Sweep
from robench.models.hashing import fingerprint
from robench.models.holding import placed
from robench.runtime import noise
from robench.runtime.device import ModelFn, out_of_memory
from robench.runtime.generators import seeded
from robench.search.model import Search, on_a_copy
from robench.spec.attack import spec_of
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings
from robench.store import SKIPPED, Manifest, MemoryStore, Store, digest, same_behaviour
from robench.threats.goal import goal_gap
from robench.threats.losses import loss_for
from robench.threats.norms import NORMS

GRAINS = (1, 4, 12)  # each probe image is noise over blocks of about this many pixels
REJUDGED = 8
MARGIN_ROUNDING = 1e-3  # as a share of the logits' spread
SLOPE_ROUNDING = 0.02  # on another device, a ReLU near its kink may fall the other way


def identify_models(
    pairs: list[ModelOnData], store: Store | MemoryStore, device: torch.device
) -> list[dict[str, Any]]:
    """Each model's entry in a manifest. Its `hash` is a stored one only if they are the same."""
    manifests, found = store.manifests(), list[dict[str, Any]]()
    for pair in pairs:
        model, probe = pair.classifier, _probe(pair, device)
        for generation in count():  # of models that only their gradients or the data tell apart
            own = {"content_hash": digest([model.hash, generation]), "probe": probe}
            stored = [one for one in manifests if _alike(one.model, own)]
            beside = [(a, b) for a, b in zip(pairs, found, strict=False) if _alike(b, own)]
            entries = [one.model for one in stored] + [entry for _, entry in beside]
            if (
                all(
                    np.isclose(one["probe"]["slope"], probe["slope"], SLOPE_ROUNDING, 1e-12)
                    for one in entries
                )
                and _answers_as_stored(pair, store, stored, device)
                and all(_answer_alike(pair, other, device) for other, _ in beside[:1])
            ):
                break
        key = entries[0]["hash"] if entries else digest(own)
        described = {name: getattr(model, name) for name in ("name", "weights_hash", "card")}
        described |= {name: getattr(model, name) for name in ("place", "tags", "reject")}
        origin = model.origin or digest([model.name, model.tags, key])
        preprocessing = str(pair.images.preprocessing)
        found.append(
            described | own | {"hash": key, "origin": origin, "preprocessing": preprocessing}
        )
    return found


def _alike(one: dict[str, Any], own: dict[str, Any]) -> bool:
    same_content = one.get("content_hash") == own["content_hash"]
    return same_content and same_behaviour(one["probe"], own["probe"])


def _probe_images(shape: tuple[int, ...], like: Tensor) -> Tensor:
    channels, height, width = shape
    images = []
    for key, grain in zip(noise.image_keys(0, map(str, GRAINS)), GRAINS, strict=True):
        blocks = noise.uniform(key[None], channels, -(-height // grain), -(-width // grain))
        images.append(nn.functional.interpolate(blocks, (height, width)))
    return torch.cat(images).to(like)


def _probe(pair: ModelOnData, device: torch.device) -> dict[str, Any]:
    """Logits on fixed images, and the size of a gradient, which attacks depend on too."""
    model, sample = pair.classifier, spread_sample(pair, 4).to(device).images(slice(1))
    shape = (sample.shape[1], *(model.preprocessing.size or sample.shape[2:]))
    images, module = _probe_images(shape, sample), placed(model.module, device)
    try:
        with seeded(0, device):
            logits = in_batches(module, 1)(images)
    except Exception as error:
        if out_of_memory(error):
            raise no_memory(pair.name) from error
        checked_logits(pair.name, in_batches(module, 2), images[:2])
        raise RobenchError(
            f"{pair.name} fails on a batch of one, as with batch statistics at test time. Its "
            "output for an image must not depend on the rest of the batch."
        ) from error
    with seeded(0, device):
        smooth = placed(model.surrogate, device) if model.surrogate else module
        slope = _slope(smooth, images[1:2])
    rounded = logits.double().nan_to_num(0, 0, 0).reshape(len(images), -1)
    # Of many classes, a spread of 32 tells as much, and keeps the manifest short.
    kept = rounded[:, :: -(-rounded.shape[1] // 32)]
    return {"shape": list(shape), "logits": kept.tolist(), "slope": slope}


def _slope(model: ModelFn, image: Tensor) -> float:
    try:
        with torch.enable_grad():
            point = image.clone().requires_grad_()
            model(point.clone()).std().backward(inputs=[point])
        return float(point.grad.nan_to_num(0, 0, 0).abs().sum())  # type: ignore[union-attr]
    except Exception:  # it has no gradient
        return 0.0


def _clean_logits(pair: ModelOnData, chunk: Chunk, device: torch.device) -> Tensor:
    with seeded(0, device):
        model = in_batches(pair.modules(device)[0], 1)
        return checked_logits(pair.name, model, chunk.to(device).images(slice(None))).cpu()


def _answer_alike(pair: ModelOnData, other: ModelOnData, device: torch.device) -> bool:
    chunk = spread_sample(pair, 4 * REJUDGED)
    return torch.equal(*(_clean_logits(one, chunk, device) for one in (pair, other)))


def _answers_as_stored(
    pair: ModelOnData, store: Store | MemoryStore, stored: list[Manifest], device: torch.device
) -> bool:
    """Judge a few stored images again. A randomised model's margins would differ anyway."""
    if any(one.environment.get("randomised") for one in stored):
        return True
    for manifest in [one for one in stored if one.shared_space == pair.shared_space]:
        records = store.records(manifest, pair.identities).drop_duplicates("image_hash")
        records = records[records["stage"] != SKIPPED]
        if len(records):
            records = records.sample(min(REJUDGED, len(records)), random_state=0).sort_index()
            positions = pd.Index(pair.identities["image_hash"]).get_indexer(records["image_hash"])
            chunk, kept = pair.read(positions.tolist())
            logits = _clean_logits(pair, chunk, device)
            margins = goal_gap(logits, {"label": chunk.labels}).numpy()
            rounding = MARGIN_ROUNDING * logits.nan_to_num(0, 0, 0).std(1).numpy()
            before = records["clean_margin"].to_numpy()[np.isin(positions, kept)]
            return bool(np.isclose(margins, before, 1e-5, rounding, equal_nan=True).all())
    return True


def identify_attack(
    attack: dict[str, Any], settings: Settings, like: Tensor
) -> tuple[dict[str, Any], str]:
    """The settings as a manifest holds them, and their revision. `like` is one of the images."""
    spec, recorded = spec_of(attack), {key: attack[key] for key in attack if key != "title"}
    revision: list[object] = []
    for key in ("loss", "factory"):
        if key in attack and not (isinstance(attack[key], str) and ":" not in attack[key]):
            code = resolved(attack[key])
            source, state, complete = fingerprint(partial(code, **recorded.pop("args", {})))
            recorded |= {key: name_of(code), f"{key}_hash": source} | (
                {"state": state} if state else {}
            )
            behaviour = _loss_values(code) if key == "loss" else _trail(attack, settings, like)
            revision.append(behaviour if complete and behaviour else uuid.uuid4().hex)
    if "factory" in recorded:
        recorded["name"] = recorded.pop("factory")
    return recorded, digest([spec.revision, *revision]) if revision else str(spec.revision)


def _loss_values(code: Any) -> list[str]:
    logits = 8 * noise.normal(torch.arange(8), 10)
    try:
        values = loss_for(code)(logits, {"label": torch.arange(8)})
    except RobenchError:  # it may need its own model's classes or device
        return []
    return [f"{value:.4g}" for value in values.tolist()]


class _Recorder(nn.Module):
    """A small fixed model that keeps a hash of everything that it is shown."""

    def __init__(self, like: Tensor) -> None:
        super().__init__()
        weight = noise.normal(torch.arange(10), like[0].numel()).to(like)
        self.weight, self.seen = nn.Parameter(weight, requires_grad=False), hashlib.sha256()

    def forward(self, x: Tensor) -> Tensor:
        self.seen.update(x.detach().cpu().contiguous().numpy().data)
        return (x.flatten(1) @ self.weight.T / 4).sin()


def _trail(attack: dict[str, Any], settings: Settings, like: Tensor) -> str:
    """A hash of the points that the user's attack tries on a fixed model, if it runs there."""
    model, norm, images = _Recorder(like), NORMS[settings.norm], _probe_images(like.shape[1:], like)
    chunk = Chunk(
        [*"abc"], images, model(images).argmax(1).cpu(), torch.arange(3), dtype=like.dtype
    )
    search = Search(on_a_copy(model), "")
    target, eps = "none" if settings.target == "none" else "random", norm.diameter(like) / 32
    try:
        with seeded(0, like.device):
            sweep = Sweep(Engine(Judge(model), search, search, 3), chunk, (eps,), target, False)
            sweep.complete(plan_for(attack, norm, model))
    except Exception:  # it may need its own model
        return ""
    return model.seen.hexdigest()
