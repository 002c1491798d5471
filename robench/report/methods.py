"""The methods text: a paragraph for each set of images and norm, in the order that papers use."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from robench.report import caveats
from robench.report.curves import Curve, attack_key, grouped, outdated
from robench.report.escaping import latex, latex_file
from robench.report.naming import length, typed_settings
from robench.report.study import RunGroup
from robench.spec.attack import attack_specs, spec_of
from robench.spec.norms import counts_pixels, norm_symbol
from robench.spec.pixels import Preprocessing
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
MOST_NAMED = 6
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


def corruption_paragraphs(texts: list[str]) -> list[Text]:
    work = Reference(
        "hendrycks2019benchmarking",
        "Dan Hendrycks, Thomas Dietterich",
        "Benchmarking Neural Network Robustness to Common Corruptions and Perturbations",
        "International Conference on Learning Representations",
        2019,
    )
    return [["We measure robustness to common corruptions", work, f". {text}"] for text in texts]


def cited(texts: list[Text]) -> list[Reference]:
    return list({p.key: p for text in texts for p in text if isinstance(p, Reference)}.values())


def methods_tex(texts: list[Text]) -> str:
    def render(text: Text) -> str:
        parts = (rf"~\cite{{{p.key}}}" if isinstance(p, Reference) else latex(p) for p in text)
        return textwrap.fill("".join(parts), 100, break_long_words=False, break_on_hyphens=False)

    return latex_file("\n\n".join(map(render, texts)) + "\n")


def methods_bib(texts: list[Text]) -> str:
    return "\n".join(reference.bibtex for reference in cited(texts))


def _setting(group: RunGroup) -> str:
    text = f"We evaluate {_models(group.curves)} on {group.images}. "
    if group.seeded:
        counts = sorted({len(row) for row in grouped(group.worst, lambda one: one.model.row)})
        seeds = " to ".join(dict.fromkeys(map(str, (counts[0], counts[-1]))))
        text += f"Each is trained with {seeds} random seeds. "
    for same in grouped(group.direct, lambda curve: curve.manifest.model.get("preprocessing")):
        steps = same[0].manifest.model.get("preprocessing")
        if steps and steps != str(Preprocessing()):
            text += f"For {_who(group, same)}, images are prepared as follows: {steps}. "
    unit = "on pixels from 0 to 1"
    if counts_pixels(group.norm):
        unit = "which counts the pixels that change in any channel"
    return (
        f"{text}The adversary may perturb an image by up to ε = {_radii(group.curves)} in the "
        f"{norm_symbol(group.norm)} norm, {unit}, after any resizing and cropping "
        "and before normalisation. "
    )


def _attacks(group: RunGroup) -> Text:
    def test(curve: Curve) -> tuple[object, ...]:
        return attack_key(replace(curve.manifest, source=None)), not curve.manifest.source

    text: Text = []
    for same in grouped(group.curves, test):
        manifest, spec = same[0].manifest, spec_of(same[0].manifest.attack)
        who, title = _who(group, same), same[0].title
        if text and who == _who(group, group.worst):
            text.append(f"{title} is " if manifest.title or "{" in spec.title else "We also use ")
        else:
            text.append(f"We attack {who} with ")
        text.append("an earlier version of " * outdated(manifest))
        if "images_hash" in manifest.attack:
            text.append("adversarial images that were made elsewhere")
        else:
            prose = spec.prose.format_map(defaultdict(str, manifest.attack))
            said = [part for part in text if isinstance(part, str)]
            short = re.search(r"\((\S+)\)$", prose)
            text += [short[1]] if short and prose in said else [prose, *_references(spec.cites)]
        if manifest.target != "none":
            text.append(f", aimed at {TARGETS.get(manifest.target, f'class {manifest.target}')}")
        text += _settings(manifest)
        text.append(f", at ε = {_radii(same)}. " if _radii(same) != _radii(group.curves) else ". ")
        if manifest.source:
            text.append("To measure transfer, each model's images are scored on all models. ")
        if manifest.export:
            text.append(f"Its images are judged as exported to {manifest.export.upper()}. ")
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
            phrases.append(
                [
                    phrase,
                    *_references(
                        rule.get("cites", []) + rule.get("cites_for", {}).get(str(value), [])
                    ),
                ]
            )
    joints = [", run with ", *[", "] * (len(phrases) - 2), " and "]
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
        bool(final) and f"For {_listed(one.title for one in final)}, only the final image counts.",
        group.blocks is not group.by_attack
        and "In the worst case, an image must withstand every attack at that radius and at all "
        "smaller ones.",
        *caveats.worst_case_notes(group),
        any(curve.targeted for curve in group.curves)
        and "Targeted success is the share predicted as their target, among the images whose "
        "label is not the target.",
        any(curve.rejected is not None for curve in group.curves)
        and "A rejected clean image counts as an error, and a perturbed image as adversarial only "
        "if it is both accepted and misclassified.",
        "We report the mean and the sample standard deviation over seeds."
        if group.seeded
        else "Intervals are 95% Wilson intervals.",
        len({curve.model.row for curve in group.worst}) > 1
        and "We compare each model with the best by "
        + ("a two-sided t-test over seeds" if group.seeded else "an exact McNemar test")
        + " at the 5% level, with Holm's correction over those comparisons.",
        f"The evaluation uses {f'robench {versions}'.strip()} with seed "
        f"{_listed(str(one.seed) for one in manifests)}.",
    ]
    return "".join(f"{one} " for one in sentences if one)


def _checks(group: RunGroup) -> str:
    def tested(checks: list[Check]) -> str:
        parts, ascending = [], sorted(checks, key=lambda check: check.images or 0)
        fullest = {(check.name, check.eps): check for check in ascending}.values()
        for same in grouped(fullest, lambda check: check.eps and (check.eps, check.images)):
            eps, images = same[0].eps, same[0].images
            where = f" at ε = {length(eps, group.norm)}" if eps else ""
            where += f" on {images:,} images" if eps and images else ""
            parts.append(_listed(f"“{check.name}”" for check in same) + where)
        return ", and for ".join(parts)

    def outcome(curve: Curve) -> str:
        failed = [one for one in curve.checks if one.status in ("fail", "bypassed")]
        doubted = {(check.name, eps) for check in failed for eps in (check.eps, None)}
        passed = [c for c in curve.checks if c.status == "pass" and (c.name, c.eps) not in doubted]
        # The checks that every evaluation makes are too routine to list.
        asked = {(one.name, one.eps) for run in curve.runs for one in run.checklist}
        listed = [check for check in passed if (check.name, check.eps) in asked]
        said = [f"passed the checks for {tested(listed)}"] if listed else []
        said = said or ["passed our quick checks"] * bool(passed and not failed)
        return ", but ".join(
            said + [f"did not pass the checks for {tested(failed)}"] * bool(failed)
        )

    def masking(curve: Curve) -> str:
        return " ".join(dict.fromkeys(one for run in curve.runs for one in run.manifest.masking))

    outcomes = [
        f"{_who(group, same)} {outcome(same[0])}"
        for same in grouped(group.worst, outcome)
        if outcome(same[0])
    ]
    sentences = [f"In tests for gradient masking, {'; '.join(outcomes)}."] if outcomes else []
    for same in grouped(group.worst, masking):
        if found := masking(same[0]):
            sentences.append(f"For {_who(group, same)}, {found[0].lower()}{found[1:]}")
    if skipped := max(curve.skipped for curve in group.curves):
        sentences.append(f"We leave out {skipped:,} images that could not be read.")
    if unfinished := [curve for curve in group.curves if curve.missing]:
        sentences.append(f"The evaluation of {_models(unfinished)} covers only some of the images.")
    return " ".join(sentences)


def _radii(curves: list[Curve]) -> str:
    radii = sorted({radius for curve in curves for radius in curve.correct} - {0}) or [0]
    return _listed(radius_labels(radii, curves[0].manifest.norm))


def _who(group: RunGroup, curves: list[Curve]) -> str:
    everyone = len({curve.model for curve in curves}) == len(group.worst)
    return _models(curves) if not everyone else "each model" if group.worst[1:] else "the model"


def _models(curves: list[Curve]) -> str:
    rows = list(dict.fromkeys(curve.model.row for curve in curves))
    if len(rows) > MOST_NAMED:
        return f"{len(rows)} models"
    return f"the model{'s' * (len(rows) > 1)} {_listed(rows)}"


def _listed(items: Iterable[str]) -> str:
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last
