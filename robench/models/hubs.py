"""Pretrained models of timm, torchvision and transformers, each with its own preprocessing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from robench.models.card import Card, Size
from robench.models.zero_shot import MODEL_TYPES, TwoTowers
from robench.spec.classes import Classes, imagenet_classes
from robench.spec.errors import RobenchError, first_line, unknown
from robench.spec.pixels import Preprocessing


def is_hub_name(name: str) -> bool:
    return "/" in name and name.partition("/")[0] in _HUBS


def load_pretrained(name: str) -> tuple[nn.Module, Card]:
    if not is_hub_name(name):
        raise RobenchError(f"'{name}' is not timm/NAME, torchvision/NAME or hf/ORG/NAME.")
    hub, _, model = name.partition("/")
    try:
        return _HUBS[hub](model)
    except RobenchError:
        raise
    except ImportError as error:
        raise RobenchError(
            f"{name} needs a package that is missing ({first_line(error).split('. ')[0]}). For hf/ "
            "models: pip install transformers sentencepiece protobuf."
        ) from error
    except Exception as error:
        raise RobenchError(
            f"Cannot load {name} ({first_line(error)}). Check the name and the network, or write "
            "a card for a local weights file."
        ) from error


def _from_timm(name: str) -> tuple[nn.Module, Card]:
    import timm

    if ":" not in name and name not in (known := _timm_names(timm)):
        raise unknown("pretrained timm model", name, known)
    network = timm.create_model(name, pretrained=True)
    if not network.num_classes:
        raise _headless(f"timm/{name}")
    config = timm.data.resolve_model_data_config(network)
    if config["crop_mode"] == "border":
        raise _unsupported(f"timm/{name}")
    channels, height, width = config["input_size"]
    scaled = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    names = network.pretrained_cfg.get("label_names")
    imagenet = imagenet_classes() if network.num_classes == 1000 else None
    return network, Card(
        mean=list(config["mean"]),
        std=list(config["std"]),
        resize=scaled[0] if height == width and config["crop_mode"] != "squash" else scaled,
        crop=height if height == width else (height, width),
        interpolation=config["interpolation"],
        channels=channels,
        classes=Classes.of(names) if isinstance(names, list) else imagenet,
    )


def _timm_names(timm: Any) -> set[str]:
    return {*timm.list_pretrained(), *(name.partition(".")[0] for name in timm.list_pretrained())}


def _from_torchvision(name: str) -> tuple[nn.Module, Card]:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    if architecture not in (known := models.list_models(models)):
        raise unknown("torchvision classifier", architecture, known)
    versions = models.get_model_weights(architecture).__members__
    if (tag := tag.upper() or "DEFAULT") not in versions:
        raise unknown(f"weights of torchvision/{architecture}:", tag, versions)
    transform = versions[tag].transforms()
    return models.get_model(architecture, weights=versions[tag]), Card(
        mean=list(transform.mean),
        std=list(transform.std),
        resize=transform.resize_size[0],
        crop=transform.crop_size[0],
        interpolation=transform.interpolation.value,
        classes=imagenet_classes(),
    )


def _from_transformers(name: str) -> tuple[nn.Module, Card]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    fine_tuned = any(one.endswith("Classification") for one in config.architectures or ())
    zero_shot = config.model_type in MODEL_TYPES and not fine_tuned
    auto = transformers.AutoModel if zero_shot else transformers.AutoModelForImageClassification
    network, loading = auto.from_pretrained(
        name, dtype="float32", output_loading_info=True, trust_remote_code=False
    )
    if loading["missing_keys"]:
        raise _headless(f"hf/{name}")
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    card = _processor_settings(processor.to_dict())
    if not _reproduces(card, processor):
        raise _unsupported(f"hf/{name}")
    if zero_shot:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        return TwoTowers(network, tokenizer), card
    names = [label for _, label in sorted(network.config.id2label.items())]
    card["classes"] = None if names[0] == "LABEL_0" else Classes.of(names)
    return network, card


def _processor_settings(settings: dict[str, Any]) -> Card:
    def size(key: str, switch: str) -> Size:
        sides = settings.get(key) if settings.get(switch) else None
        return (sides.get("shortest_edge") or (sides["height"], sides["width"])) if sides else None

    resize, crop = size("size", "do_resize"), None
    if settings.get("crop_pct") and isinstance(resize, int):
        # ConvNeXt's processor, which ResNets share: `size` is the crop, and from 384 on it warps.
        warps = resize >= 384
        crop = None if warps else resize
        resize = (resize, resize) if warps else int(resize / settings["crop_pct"])
    normalises = settings.get("do_normalize")
    return Card(
        mean=np.atleast_1d(settings["image_mean"]).tolist() if normalises else None,
        std=np.atleast_1d(settings["image_std"]).tolist() if normalises else None,
        resize=resize,
        crop=crop or size("crop_size", "do_center_crop"),
        interpolation=Image.Resampling(settings.get("resample", 2)).name.lower(),
    )


def _reproduces(card: Card, processor: Callable[..., Any]) -> bool:
    """Processors have many private options, so try this one on a smooth test picture."""
    rows, columns = np.mgrid[:256, :320]
    picture = Image.fromarray(np.dstack([rows, columns * 0.75, 255 - rows]).astype(np.uint8))
    theirs = processor(picture, return_tensors="pt")["pixel_values"][0].permute(1, 2, 0).numpy()
    theirs = theirs * np.array(card["std"] or 1) + np.array(card["mean"] or 0)
    ours = np.asarray(Preprocessing(card["resize"], card["crop"], card["interpolation"])(picture))
    return ours.shape == theirs.shape and np.abs(ours / 255 - theirs).mean() < 0.01


def _headless(name: str) -> RobenchError:
    return RobenchError(f"{name} has no trained classifier head. Choose a fine-tuned model.")


def _unsupported(name: str) -> RobenchError:
    return RobenchError(
        f"{name} preprocesses images by more than a resize, crop and normalisation. Write a card "
        "whose factory wraps it with the other steps."
    )


_HUBS = {"timm": _from_timm, "torchvision": _from_torchvision, "hf": _from_transformers}
