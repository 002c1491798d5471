"""`robench report`, which needs neither Hydra nor torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robench.spec.errors import RobenchError, unknown

if TYPE_CHECKING:
    from robench.store import Run

SETTINGS = ("out", "model", "attack", "eps", "x", "gallery")
HELP = """\
usage: robench report DIR [DIR ...] [key=value ...]

Tables, figures, the methods text and a page, from stored records. Needs no model and no GPU.

  out=paper            where to write; with one DIR, that folder by default
  model=base,ours      these models, in this order: names, tags' values or patterns like 'wrn*'
  model.epoch=10       only the models with that tag
  attack=pgd20,auto    these attacks, in this order: names, presets or titles
  eps=4,8              these radii
  x=epoch              a numeric tag or attack setting for the x-axis: epoch, steps, queries
  gallery=false        keep your images out of the page

The worst case always covers every stored attack, chosen or not."""


def report(arguments: list[str]) -> int:
    if {"-h", "--help"} & {*arguments}:
        print(HELP)
        return 0
    folders, settings = [], {}
    for word in arguments:
        key, equals, value = word.partition("=")
        if equals and (key in SETTINGS or key.startswith("model.")):
            settings[key] = value
        elif equals and not Path(word).expanduser().exists():
            raise unknown("setting of report", key, SETTINGS)
        else:
            folders.append(word)
    if not folders or (len(folders) > 1 and "out" not in settings):
        raise RobenchError("Write robench report DIR [DIR ...] out=OUT. One DIR needs no out.")
    if (gallery := settings.get("gallery", "true").lower()) not in ("true", "false"):
        raise unknown("gallery", gallery, ["true", "false"])
    from robench.report import View, refresh_report
    from robench.report.choosing import listed
    from robench.report.terminal import tables_of

    models, attacks, eps = (listed(settings.get(key, "")) for key in ("model", "attack", "eps"))
    tags = {key.rpartition(".")[2]: listed(one) for key, one in settings.items() if "." in key}
    view = View(models, attacks, eps, tags, settings.get("x"), gallery == "true")
    out = settings.get("out", folders[0])
    written = refresh_report(folders, out, view)
    _announce(tables_of(written.groups, written.corruptions.tables()), out)
    return 0


def publish(
    folders: list[str], out: str, asked: Sequence["Run"] | None = None, x: str | None = None
) -> None:
    """After an evaluation: write the report, and print the part of it that was `asked` for."""
    from robench.report import View, refresh_report
    from robench.report.terminal import asked_for, tables_of

    try:
        written = refresh_report(folders, out, View(x=x))
    except RobenchError:
        if x:  # a mistaken x must not cost the report
            publish(folders, out, asked)
        raise
    _announce(tables_of(asked_for(written.groups, asked) if asked else written.groups), out)


def _announce(tables: str, out: str) -> None:
    print(f"{tables}\n\nReport: {Path(out) / 'report.html'}")
