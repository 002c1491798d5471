"""Keeps secrets and home folders out of all that is stored or shown."""

import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from robench.store.schema import Check, Manifest

MASK = "***"
_SECRET = (
    r"(?:token|secret|passw(?:or)?d|passphrase|pwd|credentials?|auth|authori[sz]ation|cookie|"
    r"(?:api|access|secret|private|account|licen[cs]e)[_-]?key(?:_id)?|(?<![\w-])key)"
)
_VALUE = r"""(?:'"'"'.*?'"'"'|"[^"]*"|'[^'\s][^']*'|(?:Bearer |Basic )?[^\s,}'"]+)"""
_RULES = [
    (r"(?<=://)[^/\s]+(?=@)", MASK),
    (r"(://[^\s?'\"]+\?)[^\s'\"]+", rf"\1{MASK}"),  # signed URLs
    (rf"({_SECRET}['\"]?(?:=|: ?))(?!(?:true|false|null|none)\b){_VALUE}", rf"\1{MASK}"),
    (r"\b(?:hf_|gh[pous]_|sk-)[A-Za-z0-9]{20,}", MASK),
    (r"(?<!\w)(?:[A-Z]:)?[/\\](?-i:home|Users)[/\\][^/\\\s'\",\]}]+", "~"),  # of any machine
]


def scrub(value: Any, name: str = "") -> Any:
    """A text, or anything that JSON can hold. `name` is the key that it stands under."""
    if isinstance(value, bool | None):
        return value
    if re.search(f"{_SECRET}$", name, re.IGNORECASE):
        return MASK
    if isinstance(value, dict):
        return {scrub(key): scrub(one, str(key)) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(one) for one in value]
    if not isinstance(value, str):
        return value
    for home in {str(Path.home()), str(Path.home().resolve())} - {"/"}:
        value = re.sub(rf"(?<!\w){re.escape(home)}(?![\w-])", "~", value)
    for pattern, replacement in _RULES:
        value = re.sub(pattern, replacement, value, flags=re.IGNORECASE)
    return value


def public(manifest: Manifest) -> Manifest:
    """As it may be stored or shown. Its keys stay the same."""
    fields = ("model", "data", "attack", "source", "title", "variant", "command", "environment")
    changes = {name: scrub(getattr(manifest, name)) for name in (*fields, "escalated", "masking")}
    if changes["attack"] != manifest.attack:
        changes["attack"]["settings_hash"] = manifest.settings_hash
    checks = [Check(**scrub(asdict(check))) for check in manifest.checks]
    return replace(manifest, checks=checks, **changes)
