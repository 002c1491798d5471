"""What a reader must be told beside a figure, worded once for every output."""

from collections.abc import Iterable, Sequence

from robench.report.curves import WORST_CASE, Curve, grouped, outdated
from robench.report.study import RunGroup
from robench.store import Check

THIN, UNRELIABLE = "†", "‡"
THIN_NOTE = "Not all tests were run for this figure, so it may be too high."
MARKS = {
    "unreliable": "failed a check ({checks}), so the model may seem more robust than it is",
    "partial": "not all images have been evaluated yet",
    "outdated": "made by an earlier version of the attack",
}


def marks_of(curves: Sequence[Curve]) -> list[str]:
    applies = (
        any(curve.failed for curve in curves),
        any(curve.missing for curve in curves),
        any(all(outdated(run.manifest) for run in one.runs) and one.hits[-1] for one in curves),
    )
    return [mark for mark, there in zip(MARKS, applies, strict=True) if there]


def marked(label: str, curves: Sequence[Curve]) -> str:
    """`label`, with what is wrong with these curves."""
    return f"{label} [{', '.join(marks)}]" if (marks := marks_of(curves)) else label


def model_label(curve: Curve) -> str:
    return marked(curve.model.label, [curve])


def legend(curves: Sequence[Curve]) -> list[str]:
    """What the marks mean, fit for a paper."""
    checks = "; ".join(dict.fromkeys(check.name for curve in curves for check in curve.failed))
    notes = [f"{one.title()}: {MARKS[one].format(checks=checks)}." for one in marks_of(curves)]
    if skipped := max(curve.skipped for curve in curves):
        notes.append(f"Unreadable images skipped: {skipped:,}.")
    return notes


def signed(notes: list[str]) -> list[str]:
    """For where single figures carry the sign."""
    return [f"{UNRELIABLE} " * note.startswith("Unreliable") + note for note in notes]


def failures(checks: Iterable[Check]) -> str:
    return " ".join(
        f"Failed check “{same.name}”: {_sentence(same.evidence)}"
        + (f" Next: {_sentence(same.next)}" if same.next else "")
        for same in {(check.name, check.eps): check for check in checks}.values()
    )


def warnings(group: RunGroup) -> list[str]:
    """With evidence and advice, for the terminal and the page."""
    notes = []
    for worst in group.worst:
        curves, name = [one for one in group.curves if one.model is worst.model], worst.model.label
        if failed := worst.failed or [check for curve in curves for check in curve.failed]:
            weak = ", ".join(dict.fromkeys(curve.title for curve in curves if curve.failed))
            where = "" if worst.failed else f" under {weak}, though not in its worst case"
            notes.append(f"{name} is unreliable{where}. {failures(failed)}")
        for curve in curves:
            manifest, total = curve.manifest, curve.manifest.data["n"]
            if manifest.escalated:
                notes.append(f"{name} also met {curve.title}: {_sentence(manifest.escalated)}")
            notes += [f"{name}: {_sentence(sentence)}" for sentence in manifest.masking]
            if curve.missing:
                notes.append(
                    f"{name} under {curve.title} is partial: {curve.missing:,} of {total:,} "
                    "images are still to be evaluated. Repeat its command to finish it."
                )
            if outdated(manifest):
                notes.append(
                    f"{name} met an earlier {curve.title}. Repeat its command to renew it."
                )
            if curve.skipped:
                notes.append(
                    f"{curve.skipped:,} of {total:,} images could not be read. They were skipped, "
                    "and are in no denominator."
                )
    return list(dict.fromkeys(notes))


def worst_case_notes(group: RunGroup) -> list[str]:
    notes = []
    shown = {id(curve.runs[0]) for curve in group.curves}
    rest = [
        part.title for one in group.worst for part in one.parts if id(part.runs[0]) not in shown
    ]
    if rest and group.blocks[0].attack == WORST_CASE:
        notes.append(f"The worst case also covers runs of {', '.join(dict.fromkeys(rest))}.")
    if any(curve.borrowed for curve in group.worst):
        notes.append(
            "Breaks from earlier runs and from other selections of these images count too."
        )
    if group.uneven:
        sets = grouped(group.worst, lambda curve: curve.attacks)
        each = "; ".join(
            f"{', '.join(dict.fromkeys(one.model.label for one in same))}: "
            + group.attack_names(same[0], titles=True)
            if len(same) <= 3
            else f"{len(same)} models: {group.attack_names(same[0], titles=True)}"
            for same in sets
        )
        notes.append(f"The models met different attacks ({each}).")
    return notes + shared_spaces(group.curves)


def shared_spaces(curves: Iterable[Curve]) -> list[str]:
    spaces = dict.fromkeys(run.manifest.shared_space for curve in curves for run in curve.runs)
    return [f"Transfer attacks work in one shared pixel space: {one}." for one in spaces if one]


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."
