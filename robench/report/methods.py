"""The methods text: a paragraph for each set of images and norm."""

import textwrap
from collections.abc import Iterable
from dataclasses import replace

from robench.report import caveats, references
from robench.report.curves import Curve, attack_key, radii_of
from robench.report.escaping import latex, latex_file
from robench.report.naming import NORM_SYMBOLS, length
from robench.report.references import Reference
from robench.report.study import RunGroup, grouped
from robench.spec.radii import radius_labels
from robench.store import Manifest

Text = list[str | Reference]

ATTACKS: dict[str, Text] = {
    "fgsm": ["FGSM", references.FGSM],
    "bim": ["BIM", references.BIM],
    "pgd": ["PGD", references.PGD],
    "mifgsm": ["MI-FGSM", references.MOMENTUM],
    "apgd": ["APGD", references.AUTOATTACK],
    "square": ["Square Attack", references.SQUARE],
    "fab": ["FAB", references.FAB],
    "fmn": ["FMN", references.FMN],
    "autoattack": [
        "robench's implementation of the AutoAttack protocol",
        references.AUTOATTACK,
        ", not the original code",
    ],
    "auto": ["auto, robench's own cascade of attacks, which is not AutoAttack"],
    "custom": ["a custom attack"],
    "score": ["adversarial images made elsewhere and only scored here"],
}
# Left unsaid where they are zero, which turns them off.
OPTIONS: dict[str, Text] = {
    "random_start": ["random start"],
    "targets": ["{} target classes"],
    "momentum": ["momentum {}"],
    "diversity": ["input diversity with probability {}", references.DIVERSITY],
    "smoothing": ["translation-invariant smoothing over {} pixels", references.TRANSLATION],
}
LOSSES = {"ce": "cross-entropy", "mse": "squared-error", "dlr": "DLR"}
TARGETS = {
    "none": "untargeted",
    "random": "targeted at a random wrong class",
    "least_likely": "targeted at the least likely class",
    "runner_up": "targeted at the likeliest wrong class",
    "dataset": "targeted at the data set's own targets",
}


def paragraphs(groups: list[RunGroup]) -> list[Text]:
    return [
        [*_setting(group), *_attacks(group), _scoring(group), _checks(group)] for group in groups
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


def _setting(group: RunGroup) -> Text:
    data = group.curves[0].manifest.data
    split = f" ({data['split']} split)" if data.get("split") else ""
    versions = _listed(one.manifest.environment.get("robench", "") for one in group.curves)
    text = (
        f"We evaluate {_models(group.curves)} on {data['n']:,} images of {group.dataset}{split} "
        f"with {f'robench {versions}'.strip()}. "
    )
    for same in grouped(group.direct, lambda curve: curve.manifest.model.get("preprocessing")):
        if preprocessing := same[0].manifest.model.get("preprocessing"):
            text += f"Preprocessing for {_models(same)}: {preprocessing}. "
    return [
        f"{text}Perturbations are bounded in the {NORM_SYMBOLS[group.norm]} norm and apply to "
        "pixels in [0,1], after any resizing and cropping and before normalisation. "
    ]


def _attacks(group: RunGroup) -> Text:
    def test(curve: Curve) -> tuple[object, ...]:
        own = replace(curve.manifest, source=None)
        return attack_key(own), bool(curve.manifest.source), tuple(radii_of(curve.runs[0]))

    text: Text = []
    for same in grouped(group.curves, test):
        manifest = same[0].manifest
        name = manifest.attack["name"]
        everyone = len({curve.model for curve in same}) == len(group.worst) > 1
        text.append(f"We attack {'each model' if everyone else _models(same)} with ")
        text += ATTACKS.get(name, [f"the custom attack {name}"])
        target = TARGETS.get(manifest.target, f"targeted at class {manifest.target}")
        radii = _listed(radius_labels(radii_of(same[0].runs[0]), group.norm))
        text += [f" ({target}", *_settings(manifest), f", seed {manifest.seed}) at ε = {radii}; "]
        text.append(
            "any confirmed iterate counts, at its radius and all larger ones. "
            if manifest.attack.get("early_stop")
            else "only the final image counts, at each radius on its own. "
        )
        if manifest.source:
            text.append("To measure transfer, each model's images are scored on all models. ")
        if manifest.export:
            text.append(f"Images are judged as exported to {manifest.export.upper()}. ")
    return text


def _settings(manifest: Manifest) -> Text:
    settings, text = manifest.attack, list[str | Reference]()
    for key, value in settings.items():
        overridden = key == "relative_step" and settings.get("step_size") is not None
        if key in ("name", "early_stop") or value in (None, {}) or overridden:
            continue
        if key in OPTIONS:
            phrase, *citation = OPTIONS[key]
            text += [", " + str(phrase).format(value), *citation] if value else []
        elif key == "step_size":
            text.append(f", step size {length(value, manifest.norm)}")
        elif key == "relative_step":
            text.append(f", step size {value:g}ε")
        elif key == "loss":
            text.append(f", {LOSSES.get(value, value)} loss")
        elif key == "eot":
            text += [f", gradients averaged over {value} draws"] if value > 1 else []
        elif key in ("steps", "restarts"):
            steps = ("query", "queries") if settings["name"] == "square" else ("step", "steps")
            one, many = steps if key == "steps" else ("run", "runs")
            text.append(f", {value} {one if value == 1 else many}")
        else:
            text.append(f", {key} = {value}")
    return text


def _scoring(group: RunGroup) -> str:
    sentences = [
        "Every break is confirmed by the unmodified float32 model, inside the ball and [0,1].",
        "Accuracy is the share of all evaluated images that are classified correctly when clean "
        "and not broken; it is an upper bound on the true robust accuracy on these images.",
    ]
    if group.blocks is not group.by_attack:
        sentences.append(
            "In the worst case, an image counts only if no attack broke it at that radius or a "
            "smaller one."
        )
    if any(curve.targeted for curve in group.curves):
        sentences.append(
            "Targeted success is the share predicted as their target, among the images whose "
            "label is not the target."
        )
    sentences.append("Intervals are 95% Wilson intervals.")
    if len(group.worst) > 1:
        sentences.append(
            "Models that met the same attacks are compared by exact McNemar tests, with Holm's "
            "correction over the pairs at each radius."
        )
    sentences += caveats.uneven_attacks(group) + caveats.shared_spaces(group.curves)
    return " ".join(sentences) + " "


def _checks(group: RunGroup) -> str:
    def passed(curve: Curve) -> str:
        return ", ".join(f"“{one.name}”" for one in curve.model.checks if one.status == "pass")

    sentences = [
        f"Checks for false robustness passed by {_models(same)}: {passed(same[0]) or 'none'}."
        for same in grouped(group.worst, passed)
    ]
    return " ".join(sentences + caveats.warnings(group.curves))


def _models(curves: list[Curve]) -> str:
    return _listed(curve.model.label for curve in curves)


def _listed(items: Iterable[str]) -> str:
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last
