"""Checks a value against a type, and words the refusal."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from robench.spec.errors import RobenchError

KINDS = {"int": int, "float": float, "bool": bool, "str": str, "dict": dict, "any": Any}


def checked(setting: str, value: object, kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        wanted = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise RobenchError(
            f"{setting}={str(value)[:80]} is not valid. {wanted.replace('Input', 'It')}."
        ) from None


def declared(rule: Mapping[str, Any]) -> Any:
    """The type that a YAML file describes, as in `{type: int, ge: 1, nullable: true}`."""
    limits = {key: rule[key] for key in ("ge", "gt", "le", "lt") if key in rule}
    strict: dict[str, Any] = {"strict": True} if rule["type"] in ("int", "float", "bool") else {}
    kind: Any = Annotated[KINDS[rule["type"]], Field(**limits, **strict), BeforeValidator(_plain)]
    return kind | None if rule.get("nullable") else kind


def _plain(value: Any) -> Any:
    """NumPy's and torch's scalars as Python's."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
