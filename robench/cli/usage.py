"""Commands, flags and the help text."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from robench import __version__
from robench.spec.errors import unknown
from robench.spec.presets import CONFIGS, preset_names

OVERVIEW = """\
Measures how image classifiers hold up under adversarial attack.

  robench attack=bim eps=1,2,5            evaluate, and write a report
  robench show image=PHOTO                attack one image, and draw it
  robench check model=CARD eps=8          look for false robustness
  robench score adversarial=PATH eps=8    judge images made elsewhere
  robench corruptions model=CARD          accuracy under noise, blur, weather and the like
  robench report DIR [DIR ...] out=OUT    tables and figures from stored records

Each command has its own --help. model.KEY= overrides a key of a model's card, and
'model.weights=runs/{method}/seed{seed}.pt' evaluates every file that matches.
"""
SHOW = """\
Attacks one image, prints its class before and after, and draws it in example.png.

  robench show image=PHOTO                a photo, with model=resnet18 and eps=2 unless given
  robench show model=M dataset=D image=ID an image of a data set
  robench show run=DIR image=ID           the same, with the model, data and attack of a run

With run=, model= chooses a model by its name or checkpoint, and attack= one of the attacks.
"""
CHECK = """\
Looks for false robustness, such as masked gradients. The exit status is 1 if a check fails.

  robench check model=CARD dataset=D attack=pgd eps=8
"""
SCORE = """\
Judges adversarial images that were made elsewhere, and writes a report.

  robench score model=CARD dataset=D adversarial=PATH eps=8
"""
CORRUPTIONS = """\
Measures accuracy under common corruptions, and writes a report.

  robench corruptions model=CARD dataset=cifar10c dataset.path=DIR    the published images
  robench corruptions model=CARD dataset=D corruption=fog,snow        generated from other data
"""
COMMON = "model device batch_size seed out"
THREAT = f"{COMMON} norm eps eps_scale target"
# For each command: its help, and its settings in config.yaml.
COMMANDS = {
    "evaluate": (OVERVIEW, f"{THREAT} precision preflight transfer export escalate gallery x"),
    "show": (SHOW, f"{THREAT} precision image label run"),
    "check": (CHECK, f"{THREAT} precision preflight"),
    "score": (SCORE, f"{THREAT} preflight gallery x adversarial"),
    "corruptions": (CORRUPTIONS, f"{COMMON} preflight corruption severity"),
}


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
        "robench", formatter_class=argparse.RawDescriptionHelpFormatter, add_help=False
    )
    parser.add_argument("arguments", nargs="*", metavar="key=value")
    parser.add_argument("-h", "--help", action="store_true", help="print this text")
    parser.add_argument("-m", "--multirun", action="store_true", help="a job for each of a,b,c")
    parser.add_argument("-c", "--cfg", choices=("job", "hydra", "all"), help="print the settings")
    parser.add_argument("-cd", "--config-dir", help="a folder with configs of your own")
    parser.add_argument("-cn", "--config-name", default="config", help="the main config")
    parser.add_argument("--version", action="version", version=__version__)
    flags = vars(parser.parse_intermixed_args(argv))
    command, words, wants_help = "evaluate", flags.pop("arguments"), flags.pop("help")
    if words and "=" not in words[0] and not words[0].startswith("~"):
        command, *words = words
    if command == "report":
        return Invocation(command, ["--help"] if wants_help else words)
    if command not in COMMANDS:
        raise unknown("command", command, [*COMMANDS, "report"])
    if wants_help:
        parser.prog += f" {command}" * (command != "evaluate")
        parser.description, parser.epilog = COMMANDS[command][0], _settings_help(command)
        parser.print_help()
        parser.exit()
    return Invocation(command, words, **flags)


def commands_with(setting: str) -> list[str]:
    return [command for command, (_, keys) in COMMANDS.items() if setting in keys.split()]


def _settings_help(command: str) -> str:
    lines = (CONFIGS / "config.yaml").read_text(encoding="utf-8").splitlines()
    settings = [line for line in lines if command in commands_with(line.partition(":")[0])]
    groups = {"attack": "attack", "dataset": "dataset", "model": "models"}
    if command not in ("evaluate", "show", "check"):
        del groups["attack"]
    choices = [f"{key}: {', '.join(preset_names(group))}" for key, group in groups.items()]
    more = "For their own settings, such as dataset.limit, add --cfg job to a command."
    return "\n".join(["settings:", *settings, "", "choices:", *choices, "", more])
