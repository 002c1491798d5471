"""Composes the settings with Hydra, and runs one job or a multirun.

`hydra.main` is not used: it parses the arguments before they can be mended, and fails on
Python 3.14.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from robench.cli.overrides import CARD_KEYS, hydra_overrides, key_of, quoted
from robench.cli.reporting import publish
from robench.cli.request import Request, read_request
from robench.cli.usage import Invocation
from robench.spec.errors import RobenchError
from robench.spec.presets import CONFIGS

if TYPE_CHECKING:
    from robench.cli.commands import Outcome

NO_EFFECT_ON_OUT = ("device", "batch_size", "preflight", "hydra", "x")
OWN_RUNS = ("model", "attack", "eps", "corruption", "severity")  # stay apart without a variant


@dataclass(frozen=True)
class Launch:
    """Hydra's task. Launchers pickle it."""

    invocation: Invocation
    swept: tuple[str, ...]

    def request(self, config: DictConfig, overrides: list[str]) -> Request:
        invocation = self.invocation
        swept = (one.lstrip("+") for one in overrides if key_of(one) in self.swept)
        chosen = {key_of(one): one for one in map(_as_typed, swept)}
        typed = [chosen.get(key_of(one), one) for one in invocation.arguments]
        command = invocation.typed(
            [one for one in typed if not one.lstrip("+").startswith("hydra")]
        )
        variant = " ".join(text for key, text in chosen.items() if key not in OWN_RUNS)
        values = _without(config, "hydra")
        return read_request(values, invocation.command, command, variant, self.default_out)

    @property
    def default_out(self) -> str:
        """The same for the same command, so that repeating it resumes."""
        invocation = self.invocation
        kept = sorted(
            a
            for a in invocation.arguments
            if re.split("[./]", key_of(a))[0] not in NO_EFFECT_ON_OUT
        )
        attack = next((one.partition("=")[2] for one in kept if key_of(one) == "attack"), "run")
        name = attack if invocation.command == "evaluate" else invocation.command
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:40]
        key = hashlib.sha256(invocation.typed(kept).encode(errors="replace")).hexdigest()[:8]
        return str(Path("results", f"{name}-{key}"))

    def __call__(self, config: DictConfig) -> "Outcome":
        from robench.cli.commands import execute

        return execute(self.request(config, list(HydraConfig.get().overrides.task)))


def launch(invocation: Invocation) -> int:
    given, run = {key_of(one) for one in invocation.arguments}, None
    if invocation.command == "show" and "run" in given:
        from robench.cli.replay import replayed

        invocation, run = replayed(invocation)
    elif invocation.command == "show":
        named = given & {"model", "model.factory", "model.pretrained"}
        defaults = ["model=resnet18"] * (not named) + ["eps=2"] * ("eps" not in given)
        invocation = replace(invocation, arguments=defaults + invocation.arguments)
    folders = _config_folders(invocation)
    with initialize_config_dir(str(folders[0]), "robench", version_base=None):
        with _explained():
            overrides = _overrides(invocation, folders)
            parsed = OverridesParser.create().parse_overrides(overrides)
            swept = tuple(one.key_or_group for one in parsed if one.is_sweep_override())
            if swept and not invocation.multirun:
                raise RobenchError(
                    f"{_as_typed(swept[0])} takes one value. Add -m to run a job for each."
                )
            task, jobs = Launch(invocation, swept), [*map(list, product(*map(_choices, parsed)))]
            configs = [compose(invocation.config_name, job, True) for job in jobs]
            requests = list(map(task.request, configs, jobs))
        requests[0].extras["run"] = run
        if invocation.cfg:
            shown = {} if invocation.cfg == "job" else _without(configs[0], resolve=False)
            shown = {"hydra": shown["hydra"]} if invocation.cfg == "hydra" else shown
            print(OmegaConf.to_yaml(shown or _without(configs[0], "hydra")), end="")
            return 0
        from robench.cli.commands import execute

        outs = list(dict.fromkeys(one.out for one in requests))
        combined = outs[0] if len(outs) == 1 else task.default_out
        done = _multirun(task, overrides, combined) if invocation.multirun else [execute(*requests)]
    return _conclude(done, outs, combined, requests[0].extras["x"])


def _conclude(done: list["Outcome"], outs: list[str], combined: str, x: str | None) -> int:
    """Reports once, however many jobs there were."""
    if tables := [outcome.tables for outcome in done if outcome.tables]:
        from robench.report import refresh_report

        for out in dict.fromkeys([*outs, combined]):
            refresh_report(outs if out == combined else [out], out)
        print(*tables, f"Report: {Path(combined, 'report.html')}", sep="\n\n")
    if asked := [run for outcome in done for run in outcome.runs]:
        for out in outs if len(outs) > 1 else []:
            publish([out], out, x=x)
        publish(outs, combined, asked, x=x)
    for note in dict.fromkeys(note for outcome in done for note in outcome.notes):
        print(note)
    return max(outcome.status for outcome in done)


def _config_folders(invocation: Invocation) -> list[Path]:
    """Hydra looks for the main config in the first alone."""
    if not invocation.config_dir:
        return [CONFIGS]
    own = Path(invocation.config_dir).expanduser().resolve()
    if not own.is_dir():
        raise RobenchError(f"--config-dir {invocation.config_dir} is not a folder. Fix the path.")
    return [CONFIGS, own] if Path(invocation.config_name).stem == "config" else [own, CONFIGS]


def _overrides(invocation: Invocation, folders: list[Path]) -> list[str]:
    search = [f"hydra.searchpath=[{quoted(f'file://{folder}')}]" for folder in folders[1:]]
    return search + hydra_overrides(invocation.arguments, invocation.multirun, folders)


def _as_typed(override: str) -> str:
    return re.sub(f"^{CARD_KEYS}", "model", override)


def _choices(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    return [f"{override.get_key_element()}={one}" for one in override.sweep_string_iterator()]


def _without(config: DictConfig, *keys: str, resolve: bool = True) -> dict[str, Any]:
    """As plain data, and without the `spec` of attacks and data sets, which holds no settings."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key not in keys])
    values: Any = OmegaConf.to_container(own, resolve=resolve, throw_on_missing=resolve)
    for group in [values.get("dataset"), values.get("attack"), *values.get("attacks", {}).values()]:
        if isinstance(group, dict):
            group.pop("spec", None)
    return dict(values)


def _multirun(task: Launch, overrides: list[str], combined: str) -> list["Outcome"]:
    logs = f"hydra.sweep.dir={quoted(str(Path(combined, '.multirun').expanduser()))}"
    hydra: Any = GlobalHydra.instance().hydra  # `compose` has no counterpart for sweeps
    with _explained():
        batches = hydra.multirun(task.invocation.config_name, task, [logs, *overrides], False)
    return [job.return_value for batch in batches for job in batch]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        raise RobenchError(
            f"Cannot read {error.override.lstrip('+')}. Check its brackets, or put the value in "
            "quotes that the shell keeps: key=\"'value'\"."
        ) from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        said = " ".join(str(error.__cause__ or error).split("Config search path")[0].split())
        slurm = (
            " Launchers need: pip install hydra-submitit-launcher." if "launcher" in said else ""
        )
        raise RobenchError(f"The settings do not compose: {said[:400]}{slurm}") from error
