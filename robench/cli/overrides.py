"""From what people type to overrides that Hydra's grammar takes."""

from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from robench.spec.cards import NAMING_A_NETWORK
from robench.spec.errors import RobenchError, unknown

# Paths and names, where `=`, `~`, brackets and accents are only text.
TEXTS = {"out", "image", "adversarial", "target", "label", "model", "attack.loss", "run", "x"}
TEXT_KEYS = "path subset labels classes factory weights split prompts title name pretrained"
TEXT_ENDINGS = tuple(f".{key}" for key in TEXT_KEYS.split())
LISTS = ("eps", "model", "attack", "corruption", "severity")
CARD_KEYS = "model_keys"  # holds `model.KEY`, as Hydra cannot merge a key into a name or a list


def key_of(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+~")


def hydra_overrides(arguments: list[str], multirun: bool, folders: list[Path]) -> list[str]:
    """Every plain key is forced in, so that one later check can refuse the unknown ones."""
    values = {}
    for argument in arguments:
        if "=" not in argument or argument.startswith("~"):
            raise RobenchError(
                f"Cannot read '{argument}'. Write settings as key=value, and lists without "
                "spaces, as in eps=1,2,5."
            )
        values[key_of(argument)] = argument.partition("=")[2], argument.startswith("+")
    inline = "model" not in values and any(f"model.{key}" in values for key in NAMING_A_NETWORK)
    overrides = ["~model"] if inline or values.get("model", ("",))[0].startswith("{") else []
    for key, (value, added) in values.items():
        if not value:
            raise RobenchError(f"{key}= has no value. Give one, or leave the setting out.")
        if key.split(".")[:2] in (["attack", "spec"], ["dataset", "spec"]):
            raise RobenchError(f"{key} is a declaration, and no setting. Leave it out.")
        options = [file.stem for folder in folders for file in (folder / key).glob("*.yaml")]
        if key in LISTS and "," in value and value[0] not in "[{'\"" and not multirun:
            value = f"[{value}]"
        if key == "attack":
            overrides += _attacks(value, options)
        elif key == "dataset":
            _require_options(key, value.split(","), options)
            overrides.append(f"dataset={value}")
        elif options or "/" in key:
            overrides.append(f"{'+' * added}{key}={value}")
        else:
            text = key in TEXTS or key.endswith(TEXT_ENDINGS)
            node = CARD_KEYS + key.removeprefix("model") if key.startswith("model.") else key
            overrides.append(f"++{node}={_as_text(key, value, multirun) if text else value}")
    return overrides


def quoted(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _items(value: str) -> list[str]:
    return [item.strip().strip("'\"") for item in value.split(",") if item.strip()]


def _is_list(value: str) -> bool:
    return value.startswith("[") and value.endswith("]")


def listed(value: str) -> list[str]:
    return _items(value[1:-1] if _is_list(value) else value)


def _as_text(key: str, value: str, multirun: bool) -> str:
    has_fields = key in ("model.weights", "model.prompts")  # where braces are no mapping
    if (
        value == "null"
        or value.startswith(("'", '"', "${"))
        or (value[0] == "{" and not has_fields)
    ):
        return value
    if _is_list(value):
        plain = (has_fields and value[1] not in "'\"") or (key == "model" and "{" not in value)
        return (
            f"[{','.join(map(quoted, listed(value)))}]" if plain and "],[" not in value else value
        )
    return ",".join(map(quoted, _items(value) if multirun else [value]))


def _attacks(value: str, options: list[str]) -> list[str]:
    """A list's attacks each get a node of their own. `attack` then holds what they share."""
    names = listed(value)
    _require_options("attack", [name for name in names if ":" not in name], options)
    if not _is_list(value) and ":" not in value:
        return [f"attack={','.join(names)}"]
    if not names:
        raise RobenchError(
            f"The list of attacks is empty. Choose from: {', '.join(sorted(options))}."
        )
    overrides = ["~attack"]
    for at, name in enumerate(names):
        overrides.append(f"+attack@attacks.a{at}={'custom' if ':' in name else name}")
        overrides += [f"attacks.a{at}.factory={quoted(name)}"] * (":" in name)
    return overrides


def _require_options(group: str, names: list[str], options: list[str]) -> None:
    for name in names:
        if name not in options:
            raise unknown(group, name, options)
