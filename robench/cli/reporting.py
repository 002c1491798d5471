"""`robench report`, which needs neither Hydra nor torch."""

from pathlib import Path

from robench.spec.errors import RobenchError, unknown


def report(arguments: list[str]) -> int:
    outs = [word.removeprefix("out=") for word in arguments if word.startswith("out=")]
    folders = [word for word in arguments if not word.startswith("out=")]
    for word in folders:
        if "=" in word and not Path(word).expanduser().exists():
            raise unknown("setting of report", word.partition("=")[0], ["out"])
    if not folders or (len(folders) > 1 and not outs):
        raise RobenchError("Write robench report DIR [DIR ...] out=OUT. One DIR needs no out.")
    publish(folders, (outs or folders)[-1])
    return 0


def publish(folders: list[str], out: str) -> None:
    from robench.report import refresh_report, terminal_table

    print(terminal_table(refresh_report(folders, out)))
    print(f"\nReport: {Path(out) / 'report.html'}")
