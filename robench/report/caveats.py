"""What a reader must be told beside a figure, worded once for every output."""

from collections.abc import Iterable

from robench.report.curves import Curve, ShownModel
from robench.report.study import RunGroup

THIN = "†"
THIN_NOTE = "Not all of the model's attacks were run at this radius, so the figure may be too high."


def marked(model: ShownModel, curves: Iterable[Curve], label: str | None = None) -> str:
    """The model's name, or `label`, with what is wrong with these curves of it."""
    marks = ["unreliable"] if model.failed else []
    marks += ["partial"] if any(curve.missing for curve in curves) else []
    return (label or model.label) + (f" [{', '.join(marks)}]" if marks else "")


def model_label(curve: Curve) -> str:
    return marked(curve.model, [curve])


def failures(curve: Curve) -> str:
    return " ".join(
        f"Failed check “{check.name}”: {_sentence(check.evidence)}"
        + (f" Next: {_sentence(check.next)}" if check.next else "")
        for check in curve.model.failed
    )


def warnings(curves: Iterable[Curve]) -> list[str]:
    notes = []
    for curve in curves:
        if curve.model.failed:
            notes.append(f"{curve.model.label} is unreliable. {failures(curve)}")
        for run in curve.runs:
            total = run.manifest.data["n"]
            if run.missing:
                notes.append(
                    f"{curve.model.label} under {run.manifest.attack['name']} is partial: "
                    f"{run.missing:,} of {total:,} images are still to be evaluated. Repeat "
                    "its command to finish it."
                )
            if run.skipped:
                notes.append(
                    f"{run.skipped:,} of {total:,} images could not be read. They were skipped, "
                    "and are in no denominator."
                )
    return list(dict.fromkeys(notes))


def uneven_attacks(group: RunGroup) -> list[str]:
    if not group.uneven:
        return []
    each = "; ".join(f"{one.model.label}: {group.attack_names(one)}" for one in group.worst)
    return [f"The models met different attacks ({each})."]


def shared_spaces(curves: Iterable[Curve]) -> list[str]:
    spaces = dict.fromkeys(run.manifest.shared_space for curve in curves for run in curve.runs)
    return [f"Transfer attacks work in one shared pixel space: {one}." for one in spaces if one]


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
