"""Short names, with whatever tells namesakes apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from robench.report.curves import ShownModel, attack_key, grouped, model_key, outdated, radii_of
from robench.spec.attack import spec_of
from robench.spec.norms import norm_symbol
from robench.spec.presets import config_file, preset_names
from robench.spec.radii import radius_labels
from robench.store import Manifest, Run

DERIVED = ("relative_step", "state")  # as are the hashes: the user never typed them
DATA_TITLES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "fashion_mnist": "Fashion-MNIST",
    "imagenet": "ImageNet",
    "imagenette": "Imagenette",
    "mnist": "MNIST",
    "nips2017": "NIPS 2017",
    "svhn": "SVHN",
    "gtsrb": "GTSRB",
    "tiny_imagenet": "Tiny-ImageNet",
}


def shown_models(manifests: Sequence[Manifest]) -> dict[tuple[str, str, str], ShownModel]:
    """By `model_key`, in the order first met, except that namesakes go by their tags."""
    models = {model_key(one.model): (one.model, one.variant) for one in manifests}
    scored = {key[:2] for key in models}
    for source in filter(None, (one.source for one in manifests)):
        models |= {} if model_key(source)[:2] in scored else {model_key(source): (source, "")}
    shown = {}
    for keys in grouped(models, lambda key: key[0]):
        same = [models[key] for key in keys]
        tags = [_swept(variant) | model.get("tags", {}) for model, variant in same]
        places = _endings([PurePath(model.get("place") or "") for model, _ in same])
        details = _first_that_differ(
            [", ".join(_differences(own, tags)) for own in tags],
            [place.removesuffix(PurePath(place).suffix) for place in places],
            [variant for _, variant in same],
            [model["hash"][:8] for model, _ in same],
        )
        words = [[value for value in own.values() if isinstance(value, str)] for own in tags]
        order = [
            (words.index(own), natural(d)) if t else (at, [])
            for at, (own, t, d) in enumerate(zip(words, tags, details, strict=True))
        ]
        for _, key, own, detail in sorted(
            zip(order, keys, tags, details, strict=True), key=lambda one: one[0]
        ):
            label = detail if detail.endswith(f"/{key[0]}") else _detailed(key[0], [detail])
            shown[key] = ShownModel(label, key[1], key[0], own)
    rows = family_labels(list(shown.values()), {"seed"})
    return {key: replace(model, row=rows[model]) for key, model in shown.items()}


def family_labels(models: Sequence[ShownModel], varying: Collection[str]) -> dict[ShownModel, str]:
    """One label for all models that differ only in these tags. Words stand for themselves."""
    shared = Counter(model.name for model in models)

    def family(model: ShownModel) -> tuple[str, dict[str, Any]]:
        name = model.name
        for tag in varying & model.tags.keys() if shared[name] == 1 else ():  # ours_seed1.yaml
            number = rf"(?<!\d)0*{re.escape(str(model.tags[tag]))}(?!\d)"
            word = rf"[_ /-]*({re.escape(tag)}|(?<![a-z]){re.escape(tag[0])})[_=-]?"
            name = re.sub(rf"{word}{number}|[_ -]+{number}$", "", name)
        return name, {key: value for key, value in model.tags.items() if key not in varying}

    families = [family(model) for model in models if model.tags]
    labels = {model: model.label for model in models}
    for same in grouped((one for one in models if one.tags), lambda one: str(family(one))):
        name, tags = family(same[0])
        if len({str(model.tags) for model in same}) < len(same):
            continue  # something besides their tags differs
        others = [own for other, own in families if other == name]
        told = {k: v for k, v in tags.items() if any(own.get(k) != v for own in others)}
        details = [v if isinstance(v, str) else f"{k}={v}" for k, v in told.items()]
        alone = len({one for one, _ in families}) == 1 and any(v in details for v in told.values())
        label = ", ".join(details) if alone or not name else _detailed(name, details)
        if label and label not in {labels[model] for model in models if model not in same}:
            labels |= dict.fromkeys(same, label)
    return labels


def natural(text: str) -> list[Any]:
    """A sort key by which numbers sort as numbers."""
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-\d+)?)", text)
    return [float(part) if at % 2 else part for at, part in enumerate(parts)]


def as_number(value: Any) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(str(value))
    return value


def _swept(variant: str) -> dict[str, Any]:
    """A multirun's arguments of the model serve as its tags."""
    return {
        key: as_number(value) for key, value in re.findall(r"model\.args\.(\w+)=(\S+)", variant)
    }


def data_labels(manifests: Sequence[Manifest]) -> dict[str, str]:
    """By the hash of the images."""
    sets = {one.data["hash"]: one.data for one in sorted(manifests, key=lambda one: one.created)}
    labels = {}
    for same in grouped(sets.values(), _data_title):
        name = _data_title(same[0])
        places = _endings([PurePath(data.get("place") or data.get("path") or "") for data in same])
        facts = [{"split": data.get("split"), "n": data["n"]} for data in same]
        settings = [
            {k: v for k, v in data.items() if k not in ("hash", "path", "place")} for data in same
        ]
        details = _first_that_differ(
            places,
            [", ".join(_differences(one, facts)) for one in facts],
            [", ".join(_differences(one, settings)) for one in settings],
            [data["hash"][:8] for data in same],
        )
        for data, detail in zip(same, details, strict=True):
            repeats_name = f"/{name}" in detail
            labels[data["hash"]] = detail if repeats_name else _detailed(name, [detail])
    return labels


def _data_title(data: dict[str, Any]) -> str:
    """A layout, such as `arrays`, says nothing about the images. The file's name does."""
    usual = DATA_TITLES.get(data["name"])
    generic = data["name"] in preset_names("dataset") and data.get("source")
    return data.get("title") or usual or generic or data["name"]


def attack_labels(runs: Sequence[Run], titles: bool = False) -> list[str]:
    """For runs on the same images in one norm. Titles leave out the settings at their default."""
    renamed = {
        attack_key(run.manifest): run.manifest
        for run in sorted(runs, key=lambda run: run.manifest.created)
        if run.manifest.title
    }

    def base(run: Run) -> str:
        manifest = renamed.get(attack_key(run.manifest), run.manifest)
        if not titles:
            return str(manifest.attack["name"])
        usual = spec_of(manifest.attack).title.format_map(defaultdict(str, manifest.attack))
        # A preset that is titled after Linf may have been run in another norm.
        return (manifest.title or usual.strip("-")).replace("∞", norm_symbol(manifest.norm)[1:])

    labels = {}
    for same in grouped(runs, lambda run: (base(run), not run.manifest.source)):
        settings = {attack_key(run.manifest): run_settings(run.manifest) for run in same}
        for key, own in settings.items():
            tests = [run for run in same if attack_key(run.manifest) == key]
            name = tests[0].manifest.attack["name"]
            usual = config_file(f"attack/{name}") if name in preset_names("attack") else {}
            typed = {
                k: v for k, v in own.items() if not titles or v != (usual | {"seed": 0}).get(k)
            }
            details = _differences(typed, list(settings.values()))
            if titles and own["target"] and f"target={own['target']}" not in details:
                details.append(f"target={own['target']}")
            for repeats in grouped(tests, lambda run: model_key(run.manifest.model)):
                circumstances = list(map(_circumstances, repeats))
                for run, facts in zip(repeats, circumstances, strict=True):
                    more = _differences(facts, circumstances)
                    labels[id(run)] = _detailed(base(run), details + more)
    # What is left is the user's own code in several versions.
    for same in grouped(runs, lambda run: (labels[id(run)], str(run.manifest.source))):
        versions = list(dict.fromkeys(attack_key(run.manifest) for run in same))
        for run in same if len(versions) > 1 else []:
            labels[id(run)] += f" #{versions.index(attack_key(run.manifest)) + 1}"
    return [labels[id(run)] for run in runs]


def with_target(label: str, manifest: Manifest) -> str:
    """Accuracy under a targeted attack flatters a model, so the reader is always told."""
    if manifest.target == "none" or f"target={manifest.target}" in label:
        return label
    return f"{label} (target={manifest.target})"


def class_name(manifest: Manifest, label: int) -> str:
    names = manifest.classes or []
    return names[label] if 0 <= label < len(names) else str(label)


def length(value: float, norm: str) -> str:
    return radius_labels([value], norm)[0]


def typed_settings(manifest: Manifest) -> dict[str, Any]:
    """The attack's settings that a user can type, as they would."""
    given = manifest.attack | manifest.attack.get("args", {})
    settings = {
        key: value
        for key, value in given.items()
        if key not in (*DERIVED, "name", "args") and not key.endswith("_hash")
    }
    if isinstance(settings.get("step_size"), float):
        settings["step_size"] = length(settings["step_size"], manifest.norm)
    return settings


def run_settings(manifest: Manifest) -> dict[str, Any]:
    """All that may tell two runs of one attack apart, such as the numbers in a user's object."""
    state = manifest.attack.get("state")
    own = state.items() if isinstance(state, dict) else ()
    numbers = {key: one for key, one in own if isinstance(one, int | float) and key[0] != "_"}
    return (
        numbers
        | typed_settings(manifest)
        | {
            "seed": manifest.seed,
            "export": manifest.export,
            "target": None if manifest.target == "none" else manifest.target,
            "revision": manifest.revision if outdated(manifest) else None,
        }
    )


def _circumstances(run: Run) -> dict[str, Any]:
    radii = ",".join(radius_labels(radii_of(run), run.manifest.norm))
    return {"precision": run.manifest.precision, "eps": radii}


def _endings(paths: list[PurePath]) -> list[str]:
    """The shortest last part of each path that no other path ends in."""

    def ending(parts: tuple[str, ...]) -> tuple[str, ...]:
        others = [path.parts for path in paths if path.parts != parts]
        tails = (parts[-size:] for size in range(1, len(parts)))
        return next((t for t in tails if all(one[-len(t) :] != t for one in others)), parts)

    return ["/".join(ending(path.parts)) for path in paths]


def _first_that_differ(*kinds: list[str]) -> list[str]:
    """For each item, its details of each kind in turn, as long as they tell it from others."""
    details: list[list[str]] = [[] for _ in kinds[0]]
    for kind in kinds:
        for same in grouped(range(len(kind)), lambda item: tuple(details[item])):
            for item in same if len({kind[item] for item in same}) > 1 else []:
                details[item].append(kind[item])
    return [", ".join(filter(None, own)) for own in details]


def _differences(own: dict[str, Any], others: list[dict[str, Any]]) -> list[str]:
    return [
        f"{key}={value}"
        for key, value in own.items()
        if value is not None and any(other.get(key) != value for other in others)
    ]


def _detailed(name: str, details: list[str]) -> str:
    return f"{name} ({', '.join(details)})" if any(details) else name
