"""`robench report`, which needs neither Hydra nor torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robench.spec.errors import RobenchError, unknown

if TYPE_CHECKING:
    from robench.store import Run

SETTINGS = ("out", "gallery")


def report(arguments: list[str]) -> int:
    folders, settings = [], {}
    for word in arguments:
        key, equals, value = word.partition("=")
        if equals and key in SETTINGS:
            settings[key] = value
        elif equals and not Path(word).expanduser().exists():
            raise unknown("setting of report", key, SETTINGS)
        else:
            folders.append(word)
    if not folders or (len(folders) > 1 and "out" not in settings):
        raise RobenchError("Write robench report DIR [DIR ...] out=OUT. One DIR needs no out.")
    if (gallery := settings.get("gallery", "true").lower()) not in ("true", "false"):
        raise unknown("gallery", gallery, ["true", "false"])
    publish(folders, settings.get("out", folders[0]), gallery=gallery == "true")
    return 0


def publish(
    folders: list[str], out: str, asked: Sequence["Run"] | None = None, gallery: bool = True
) -> None:
    """Write the report, and print its tables or, given `asked`, those runs' part of them."""
    from robench.report import refresh_report, terminal_table

    print(terminal_table(refresh_report(folders, out, gallery), asked))
    print(f"\nReport: {Path(out) / 'report.html'}")
