"""Composes the settings with Hydra, and runs one job or a multirun.

`hydra.main` is not used: it parses the arguments before they can be mended, and fails on
Python 3.14.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from robench.cli.overrides import hydra_overrides, key_of, quoted
from robench.cli.reporting import publish
from robench.cli.request import Request, read_request
from robench.cli.usage import Invocation
from robench.spec.errors import RobenchError
from robench.spec.presets import CONFIGS

SHOW_DEFAULTS = ("model=resnet18", "eps=2")
NO_EFFECT_ON_OUT = ("device", "batch_size", "preflight", "hydra")
OWN_RUNS = ("model", "attack", "eps")  # sweeps over these need no variant to stay apart


@dataclass(frozen=True)
class Launch:
    """Hydra's task. Launchers pickle it."""

    invocation: Invocation
    swept: tuple[str, ...]

    def request(self, config: DictConfig, overrides: list[str]) -> Request:
        invocation = self.invocation
        chosen = {key_of(one): one.lstrip("+") for one in overrides if key_of(one) in self.swept}
        typed = [chosen.get(key_of(one), one) for one in invocation.arguments]
        command = invocation.typed(
            [one for one in typed if not one.lstrip("+").startswith("hydra")]
        )
        variant = " ".join(text for key, text in chosen.items() if key not in OWN_RUNS)
        own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        values = cast(
            dict[str, Any], OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
        )
        return read_request(values, invocation.command, command, variant, self.default_out)

    @property
    def default_out(self) -> str:
        """The same for the same command, so that repeating it resumes."""
        invocation = self.invocation
        kept = sorted(a for a in invocation.arguments if not key_of(a).startswith(NO_EFFECT_ON_OUT))
        attack = next((one.partition("=")[2] for one in kept if key_of(one) == "attack"), "run")
        name = attack if invocation.command == "evaluate" else invocation.command
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:40]
        key = hashlib.sha256(invocation.typed(kept).encode(errors="replace")).hexdigest()[:8]
        return str(Path("results", f"{name}-{key}"))

    def __call__(self, config: DictConfig) -> int:
        from robench.cli.commands import execute

        return execute(self.request(config, list(HydraConfig.get().overrides.task)), alone=False)


def launch(invocation: Invocation) -> int:
    with _explained():
        hydra = _hydra(invocation.config_dir)
        defaults = SHOW_DEFAULTS if invocation.command == "show" else ()
        given = {key_of(one).partition(".")[0] for one in invocation.arguments}
        arguments = [one for one in defaults if key_of(one) not in given] + invocation.arguments
        options = hydra.config_loader.get_group_options
        overrides = hydra_overrides(arguments, invocation.multirun, options)
        parsed = OverridesParser.create(hydra.config_loader).parse_overrides(overrides)
        task = Launch(
            invocation, tuple(one.key_or_group for one in parsed if one.is_sweep_override())
        )
        if task.swept and not invocation.multirun:
            raise RobenchError(f"{task.swept[0]} takes one value. Add -m to run a job for each.")
        jobs = BasicSweeper.split_arguments(parsed, None)[0] if invocation.multirun else [overrides]
        name = invocation.config_name
        requests = [task.request(hydra.compose_config(name, job, RunMode.RUN), job) for job in jobs]
        if invocation.cfg:
            hydra.show_cfg(name, jobs[0], invocation.cfg, package=None)
            return 0
    if not invocation.multirun:
        from robench.cli.commands import execute

        return execute(requests[0], alone=True)
    return _multirun(hydra, task, overrides, list(dict.fromkeys(one.out for one in requests)))


def _multirun(hydra: Hydra, task: Launch, overrides: list[str], outs: list[str]) -> int:
    from robench.cli.commands import is_leader

    combined = outs[0] if len(outs) == 1 else task.default_out
    logs = f"hydra.sweep.dir={quoted(str(Path(combined, '.multirun').expanduser()))}"
    with _explained():
        batches = hydra.multirun(task.invocation.config_name, task, [logs, *overrides], False)
    if task.invocation.command in ("evaluate", "score") and is_leader():
        for out in outs if len(outs) > 1 else []:
            publish([out], out)
        publish(outs, combined)
    return max(job.return_value for batch in batches for job in batch)


def _hydra(config_dir: str | None) -> Hydra:
    search_path = create_config_search_path(str(CONFIGS))
    if config_dir:
        folder = Path(config_dir).expanduser().resolve()
        if not folder.is_dir():
            raise RobenchError(f"--config-dir {config_dir} is not a folder. Fix the path.")
        search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
    GlobalHydra.instance().clear()
    return Hydra.create_main_hydra2("robench", search_path)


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
