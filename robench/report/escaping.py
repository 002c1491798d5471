"""Keeping people's text as text in each format."""

import re
import unicodedata

import pandas as pd

from robench.spec.norms import NORM_NAMES, norm_latex, norm_symbol

LATEX = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    # Braces stop these from being read as arguments of the line break before them.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "“": "``",
    "”": "''",
    "`": "{`}",
    "--": "-{}-{}",
    **{norm_symbol(norm): norm_latex(norm) for norm in NORM_NAMES},
    "ε": r"$\varepsilon$",
    "∞": r"$\infty$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "±": r"$\pm$",
    **{digit: f"$_{at}$" for at, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **dict(zip("ßæÆøØłŁ", [rf"\{name}{{}}" for name in ("ss", "ae", "AE", *"oOlL")], strict=True)),
}
# Combining accents that every LaTeX font encoding has.
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# pdfLaTeX stops at a character that it has no glyph for, so there it gets the code point.
LATEX_UNICODE = (
    r"\ifdefined\Umathchar\providecommand{\robenchchar}[2]{\symbol{#1}}"
    r"\else\providecommand{\robenchchar}[2]{[#2]}\fi"
)


def one_line(text: str) -> str:
    """Without line breaks or a terminal's control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def code_point(character: str) -> str:
    return f"U+{ord(character):04X}"


def latex(text: str) -> str:
    text = unicodedata.normalize("NFC", one_line(text))
    escaped = re.sub(
        "|".join([*map(norm_symbol, NORM_NAMES), "--", "."]),
        lambda match: _latex_symbol(match[0]),
        text,
    )
    return re.sub(r"(?<=[A-Z])\$\\infty", r"$_\\infty", escaped)  # as in CW∞


def _latex_symbol(symbol: str) -> str:
    if symbol in LATEX or symbol.isascii():
        return LATEX.get(symbol, symbol)
    parts = unicodedata.normalize("NFD", symbol)
    if parts[0].isascii() and parts[1:] in ACCENTS:
        return rf"\{ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return rf"\robenchchar{{{ord(symbol)}}}{{{code_point(symbol)}}}"


def latex_file(body: str) -> str:
    return f"{LATEX_UNICODE}\n{body}" if r"\robenchchar" in body else body


def markdown(text: str) -> str:
    # An underscore inside a word is plain already.
    return re.sub(r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def csv(sheet: pd.DataFrame) -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    texts = sheet.select_dtypes(exclude=["number", "bool"]).fillna("")
    safe = {
        str(name): column.mask(column.str.match(r"\s*[=+\-@]"), "'" + column)
        for name, column in texts.astype(str).items()
    }
    return sheet.assign(**safe).to_csv(index=False, lineterminator="\n")
