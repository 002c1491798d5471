"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class RobenchError(ValueError):
    """A mistake in the input. The message names the cause and the remedy."""


def unknown(kind: str, given: object, known: Iterable[str]) -> RobenchError:
    """The error for a name that is not among `known`, with the nearest match."""
    choices = sorted(known)
    text = str(given)
    # `epsilon` shares more letters with `precision`, but means `eps`.
    abbreviations = [name for name in choices if len(name) > 2 and text.startswith(name)]
    nearest = get_close_matches(text, choices, n=1, cutoff=0.8) or abbreviations
    nearest = nearest or get_close_matches(text, choices, n=1, cutoff=0.4)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listing = f" Choose from: {', '.join(choices)}." if 1 < len(choices) <= 20 else ""
    return RobenchError(f"Unknown {kind} '{given}'.{hint}{listing}")


def first_line(error: BaseException) -> str:
    """A foreign exception, short enough to quote in our own message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
