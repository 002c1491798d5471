"""The methods text: a paragraph for each set of images and norm, in the order that papers use."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from robench.report import caveats
from robench.report.curves import Curve, attack_key, grouped, outdated
from robench.report.escaping import latex, latex_file
from robench.report.naming import length, typed_settings
from robench.report.study import RunGroup
from robench.spec.attack import attack_specs, spec_of
from robench.spec.norms import norm_symbol
from robench.spec.radii import radius_labels
from robench.store import Check, Manifest


@dataclass(frozen=True)
class Reference:
    key: str
    authors: str  # separated by commas
    title: str
    venue: str
    year: int

    @property
    def bibtex(self) -> str:
        authors = " and ".join(map(latex, self.authors.split(", ")))
        return (
            f"@inproceedings{{{self.key},\n  author = {{{authors}}},\n"
            f"  title = {{{{{latex(self.title)}}}}},\n  booktitle = {{{latex(self.venue)}}},\n"
            f"  year = {{{self.year}}},\n}}\n"
        )


Text = list[str | Reference]
TARGETS = {
    "random": "a random wrong class",
    "least_likely": "the least likely class",
    "runner_up": "the likeliest wrong class",
    "dataset": "the data set's own targets",
}


def paragraphs(groups: list[RunGroup]) -> list[Text]:
    return [
        [_setting(group), *_attacks(group), _scoring(group), _checks(group)] for group in groups
    ]


def cited(texts: list[Text]) -> list[Reference]:
    return list(dict.fromkeys(p for text in texts for p in text if isinstance(p, Reference)))


def methods_tex(texts: list[Text]) -> str:
    def render(text: Text) -> str:
        parts = (rf"~\cite{{{p.key}}}" if isinstance(p, Reference) else latex(p) for p in text)
        return textwrap.fill("".join(parts), 100, break_long_words=False, break_on_hyphens=False)

    return latex_file("\n\n".join(map(render, texts)) + "\n")


def methods_bib(texts: list[Text]) -> str:
    return "\n".join(reference.bibtex for reference in cited(texts))


def _setting(group: RunGroup) -> str:
    data = group.curves[0].manifest.data
    images = f"{data['n']:,} {data.get('split') or ''}".strip()
    text = f"We evaluate {_models(group.curves)} on {images} images of {group.dataset}. "
    for same in grouped(group.direct, lambda curve: curve.manifest.model.get("preprocessing")):
        if preprocessing := same[0].manifest.model.get("preprocessing"):
            text += f"Preprocessing for {_who(group, same)}: {preprocessing}. "
    return (
        f"{text}Perturbations are bounded by ε = {_radii(group.curves)} in the "
        f"{norm_symbol(group.norm)} norm, on pixels in [0,1] after any resizing and cropping and "
        "before normalisation. "
    )


def _attacks(group: RunGroup) -> Text:
    def test(curve: Curve) -> tuple[object, ...]:
        return attack_key(replace(curve.manifest, source=None)), not curve.manifest.source

    text: Text = []
    for same in grouped(group.curves, test):
        manifest, spec = same[0].manifest, spec_of(same[0].manifest.attack)
        text.append(f"We {'also ' if text else ''}attack {_who(group, same)} with ")
        text.append("an earlier version of " * outdated(manifest))
        if "images_hash" in manifest.attack:
            text.append("adversarial images that were made elsewhere")
        else:
            text += [spec.prose.format(**manifest.attack), *_references(spec.cites)]
        if manifest.target != "none":
            text.append(f", aimed at {TARGETS.get(manifest.target, f'class {manifest.target}')}")
        text += _settings(manifest)
        text.append(f", at ε = {_radii(same)}. " if _radii(same) != _radii(group.curves) else ". ")
        if manifest.source:
            text.append("To measure transfer, each model's images are scored on all models. ")
        if manifest.export:
            text.append(f"Its images are judged as exported to {manifest.export.upper()}. ")
        for curve in same:
            text += [f"For {curve.model.label}: {one} " for one in curve.manifest.masking]
    return text


def _settings(manifest: Manifest) -> Text:
    spec, phrases = spec_of(manifest.attack), list[Text]()
    for key, value in typed_settings(manifest).items():
        rule = spec.rule(key)
        if value is None and rule.get("length") and "relative_step" in manifest.attack:
            value = f"{manifest.attack['relative_step']:.3g}ε"
        # Zero turns an option off, and one draw or restart goes without saying.
        if not value or key == "early_stop":
            continue
        says = rule.get("says_one") if value == 1 and rule["type"] == "int" else rule.get("says")
        shown = rule.get("choices", {}).get(str(value), value)
        if says or rule["type"] == "any":
            phrase = says.format(shown) if says else f"{key} = {value}"
            phrases.append([phrase, *_references(rule.get("cites", []))])
    joints = [", using ", *[", "] * (len(phrases) - 2), " and "]
    return [part for joint, one in zip(joints, phrases, strict=False) for part in (joint, *one)]


def _references(cites: list[Any]) -> list[Reference]:
    works = [one for spec in attack_specs().values() for one in spec.cites if isinstance(one, dict)]
    by_key = {work["key"]: work for work in works}
    return [Reference(**(by_key[one] if isinstance(one, str) else one)) for one in cites]


def _scoring(group: RunGroup) -> str:
    manifests = [curve.manifest for curve in group.curves]
    final = [one for one in group.direct if not one.manifest.attack.get("early_stop")]
    versions = _listed(one.environment.get("robench", "") for one in manifests)
    sentences = [
        "An image counts as robust if it is classified correctly when clean and the attack finds "
        "no adversarial example for it, so these accuracies are upper bounds.",
        "Every adversarial example is confirmed by the unmodified float32 model.",
        bool(final) and f"For {_listed(one.attack for one in final)}, only the final image counts.",
        group.blocks is not group.by_attack
        and "In the worst case, an image must withstand every attack at that radius and at all "
        "smaller ones.",
        *caveats.worst_case_notes(group),
        any(curve.targeted for curve in group.curves)
        and "Targeted success is the share predicted as their target, among the images whose "
        "label is not the target.",
        "Intervals are 95% Wilson intervals.",
        len(group.worst) > 1
        and "Models that met the same attacks are compared by exact McNemar tests, with Holm's "
        "correction over the pairs at each radius.",
        f"The evaluation uses {f'robench {versions}'.strip()} with seed "
        f"{_listed(str(one.seed) for one in manifests)}.",
    ]
    return "".join(f"{one} " for one in sentences if one)


def _checks(group: RunGroup) -> str:
    def tested(check: Check) -> str:
        radius = f" at ε = {length(check.eps, group.norm)}" if check.eps else ""
        return (
            check.name
            + radius
            + (f" on {check.images:,} images" if check.images and radius else "")
        )

    def outcome(curve: Curve) -> str:
        failed = {
            (one.name, one.eps): one for one in curve.checks if one.status in ("fail", "bypassed")
        }
        passed = [c for c in curve.checks if c.status == "pass" and (c.name, c.eps) not in failed]
        kinds = {"passed": passed, "did not pass": list(failed.values())}
        said = [
            f"{verb} the checks for {_listed(map(tested, some))}"
            for verb, some in kinds.items()
            if some
        ]
        return ", but ".join(said)

    sentences = [
        f"As for signs of false robustness, {_who(group, same)} {outcome(same[0])}."
        for same in grouped(group.worst, outcome)
        if outcome(same[0])
    ]
    return " ".join(sentences + caveats.legend(group.curves))


def _radii(curves: list[Curve]) -> str:
    radii = sorted({radius for curve in curves for radius in curve.correct} - {0}) or [0]
    return _listed(radius_labels(radii, curves[0].manifest.norm))


def _who(group: RunGroup, curves: list[Curve]) -> str:
    everyone = len({curve.model for curve in curves}) == len(group.worst)
    return _models(curves) if not everyone else "each model" if group.worst[1:] else "the model"


def _models(curves: list[Curve]) -> str:
    return _listed(curve.model.label for curve in curves)


def _listed(items: Iterable[str]) -> str:
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last
