"""What is known of a norm without torch. Each is a file in `threats/norms/`, named l and its p."""

from robench.spec.presets import PACKAGE

NORM_NAMES = tuple(sorted(path.stem for path in PACKAGE.glob("threats/norms/l*.py")))[::-1]
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def norm_symbol(norm: str) -> str:
    return "\N{SCRIPT SMALL L}" + norm[1:].replace("inf", "∞").translate(_SUBSCRIPTS)


def norm_latex(norm: str) -> str:
    return rf"$\ell_{norm[1:]}$".replace("inf", r"\infty")


def counts_pixels(norm: str) -> bool:
    """Such radii are whole numbers."""
    return norm == "l0"


def bounds_each_pixel(norm: str) -> bool:
    """Such radii are typed in grey levels, and end at 1."""
    return norm == "linf"
