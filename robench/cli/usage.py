"""Commands, flags and the help text."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from robench import __version__
from robench.spec.errors import unknown
from robench.spec.presets import CONFIGS, preset_names

COMMANDS = ("show", "check", "score", "report")
DESCRIPTION = """\
Measures how image classifiers hold up under adversarial attack.

  robench attack=bim eps=1,2,5            evaluate, and write a report
  robench show image=PHOTO                attack one photo, and draw it
  robench check model=CARD eps=8          look for false robustness
  robench score adversarial=PATH eps=8    judge images made elsewhere
  robench report DIR [DIR ...] out=OUT    tables and figures from stored records
"""


@dataclass(frozen=True)
class Invocation:
    command: str  # "evaluate" where none is typed
    arguments: list[str]
    multirun: bool = False
    cfg: str | None = None
    config_dir: str | None = None
    config_name: str = "config"

    def typed(self, arguments: Sequence[str]) -> str:
        """The command line that runs these arguments, quoted for any shell."""
        words = [self.command] * (self.command != "evaluate")
        words += ["--config-dir", self.config_dir] if self.config_dir else []
        words += ["--config-name", self.config_name] * (self.config_name != "config")
        return shlex.join(["python", "-m", "robench", *words, *arguments])


def parse(argv: Sequence[str]) -> Invocation:
    parser = argparse.ArgumentParser(
        prog="robench",
        description=DESCRIPTION,
        epilog=_settings_help(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("arguments", nargs="*", metavar="key=value")
    parser.add_argument("-m", "--multirun", action="store_true", help="a job for each of a,b,c")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="print the settings")
    parser.add_argument("-cd", "--config-dir", help="a folder with configs of your own")
    parser.add_argument("-cn", "--config-name", default="config", help="the main config")
    parser.add_argument("--version", action="version", version=__version__)
    flags = vars(parser.parse_intermixed_args(argv))
    words = flags.pop("arguments")
    if words and "=" not in words[0] and not words[0].startswith("~"):
        if words[0] not in COMMANDS:
            raise unknown("command", words[0], COMMANDS)
        return Invocation(words[0], words[1:], **flags)
    return Invocation("evaluate", words, **flags)


def _settings_help() -> str:
    settings = (CONFIGS / "config.yaml").read_text(encoding="utf-8").split("\n\n")[1]
    groups = {"attack": "attack", "dataset": "dataset", "model": "models"}
    choices = [f"{key}: {', '.join(preset_names(group))}" for key, group in groups.items()]
    more = "For their own settings, such as attack.steps, add --cfg job to a command."
    return "\n".join(["settings:", settings, "", "choices:", *choices, "", more])
