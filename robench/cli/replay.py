"""`show run=DIR`: the command that made a stored run, narrowed to one model and one attack."""

import shlex
from dataclasses import replace

from robench.cli.overrides import key_of, listed
from robench.cli.usage import Invocation, parse
from robench.report.loading import stores_in
from robench.spec.errors import RobenchError, unknown
from robench.store import Manifest

NOT_REPLAYED = ("out", "export", "transfer", "x", "device", "batch_size")


def replayed(typed: Invocation) -> tuple[Invocation, Manifest]:
    """`model=` and `attack=` choose among the folder's runs. Other settings replace the run's."""
    given = _values(typed)
    folder, model, attack = given["run"], given.get("model"), given.get("attack")
    manifests = [one for store in stores_in([folder]) for one in store.manifests()]
    commands = {one.command: parse(shlex.split(one.command)[3:]) for one in manifests}
    runs = [one for one in manifests if one.command and commands[one.command].command == "evaluate"]
    if not runs:
        raise RobenchError(
            f"{folder} has no attack that was run from the command line. Give model=, dataset= and "
            "attack= in place of run=."
        )
    if model and not (runs := [one for one in runs if _is_called(one, model)]):
        names = {one.model.get(key) for one in manifests for key in ("name", "place")}
        raise unknown(f"model in {folder}:", model, filter(None, names))
    attacks = {text: listed(_values(one).get("attack", "")) for text, one in commands.items()}
    runs = [one for one in runs if attack in attacks[one.command]] or runs
    latest = max(runs, key=lambda one: one.created).command
    stored, own, run = (
        commands[latest],
        attacks[latest],
        next(r for r in runs if r.command == latest),
    )
    kept = [one for one in stored.arguments if key_of(one) not in NOT_REPLAYED]
    if attack in own:  # the list stays, as its settings may be for the others
        kept.append(f"attack={','.join(sorted(own, key=lambda name: name != attack))}")
    elif attack:
        kept = [*(one for one in kept if not key_of(one).startswith("attack")), f"attack={attack}"]
    kept += [one for one in typed.arguments if key_of(one) not in ("model", "attack")]
    return replace(stored, command="show", arguments=kept, cfg=typed.cfg), run


def _values(invocation: Invocation) -> dict[str, str]:
    return {key_of(one): one.partition("=")[2] for one in invocation.arguments}


def _is_called(run: Manifest, text: str) -> bool:
    return text == run.model["name"] or f"/{text}/" in f"/{run.model.get('place')}/"
