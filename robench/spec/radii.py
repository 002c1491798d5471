"""Radii: from what people type to exact values on the [0,1] pixel scale, and back."""

from collections.abc import Iterable
from fractions import Fraction

from robench.spec.errors import RobenchError
from robench.spec.norms import bounds_each_pixel, counts_pixels

MAX_RADII = 256
GREY_LEVELS = 255


def exact(value: object, setting: str = "eps") -> Fraction:
    """A number or a fraction such as `8/255`, which must not be negative."""
    try:
        top, slash, bottom = str(value).partition("/")
        # Through float first: Fraction would expand an exponent such as 1e999999999 in full.
        number = Fraction(str(float(top))) / Fraction(str(float(bottom)) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise RobenchError(
            f"{setting}={value} is not a number. Give one such as 8, 0.5 or 8/255."
        ) from None
    if number < 0:
        raise RobenchError(f"{setting}={value} is negative. Give 0 or more.")
    return number


def as_list(eps: object) -> list[object]:
    if hasattr(eps, "tolist"):
        eps = eps.tolist()
    if isinstance(eps, str):
        return list(eps.split(","))
    return list(eps) if isinstance(eps, Iterable) else [eps]


def unit_of(norm: str, scale: object = None) -> Fraction:
    """What a bare 1 on the command line is on the [0,1] scale."""
    if scale is None:
        return Fraction(1, GREY_LEVELS) if bounds_each_pixel(norm) else Fraction(1)
    if not exact(scale, "eps_scale"):
        raise RobenchError("eps_scale=0 would divide by zero. Give 1 or 255.")
    return 1 / exact(scale, "eps_scale")


def typed_length(value: object, unit: Fraction, setting: str = "eps") -> float:
    """A bare number counts in `unit`; a fraction is on the [0,1] scale already."""
    return float(exact(value, setting) * (1 if "/" in str(value) else unit))


def typed_radii(eps: object, norm: str, scale: object = None) -> tuple[float, ...]:
    """Radii as typed on the command line."""
    values, unit = as_list(eps), unit_of(norm, scale)
    bare = [value for value in values if "/" not in str(value) and exact(value)]
    if scale is None and unit != 1 and bare and all(exact(value) < 1 for value in bare):
        raise RobenchError(
            f"eps={bare[0]} could mean two things in Linf. For {bare[0]} grey levels write "
            f"eps={bare[0]}/255. For {bare[0]} on the [0,1] scale, as with MNIST's 0.3, "
            "add eps_scale=1."
        )
    return checked_radii([typed_length(value, unit) for value in values], norm)


def checked_radii(eps: object, norm: str) -> tuple[float, ...]:
    """Radii on the [0,1] scale, ascending and without repeats."""
    values = as_list(eps)
    if not 0 < len(values) <= MAX_RADII:
        raise RobenchError(f"eps has {len(values)} radii. Give between 1 and {MAX_RADII}.")
    radii = sorted({_canonical(float(exact(value))) for value in values})
    if bounds_each_pixel(norm) and radii[-1] > 1:
        raise RobenchError(
            f"An Linf radius of {radii[-1]:g} is above 1, the whole pixel range. "
            f"For {radii[-1]:g} grey levels write {radii[-1]:g}/255."
        )
    if counts_pixels(norm) and (parts := [radius for radius in radii if radius % 1]):
        raise RobenchError(
            f"An L0 radius counts pixels, so {parts[0]:g} is not one. Give whole numbers, "
            "such as eps=10."
        )
    return tuple(radii)


def _canonical(radius: float) -> float:
    """One float for 3/255 however it was computed, so that stored radii match."""
    levels = round(radius * GREY_LEVELS, 4)
    close = abs(levels / GREY_LEVELS - radius) < 1e-15
    return float(Fraction(str(levels)) / GREY_LEVELS) if close else radius


def in_grey_levels(radii: Iterable[float], norm: str) -> bool:
    """Whether these radii read better out of 255 (8/255) than as decimals (0.3)."""
    radii = list(radii)
    whole = all(_has_digits(radius * GREY_LEVELS, 0) for radius in radii)
    decimal = all(_has_digits(radius, 6) for radius in radii)
    short = all(_has_digits(radius, 2) for radius in radii)  # 0.2 is 51/255 by coincidence
    return bounds_each_pixel(norm) and not short and (whole or not decimal)


def _has_digits(value: float, digits: int) -> bool:
    return abs(value - round(value, digits)) < 1e-12


def radius_labels(radii: Iterable[float], norm: str) -> list[str]:
    """Labels in one unit for a whole sweep: `1/255, 2/255` or `0.1, 0.3`."""
    radii = list(radii)
    if in_grey_levels(radii, norm):
        return [f"{radius * GREY_LEVELS:.6g}/255" for radius in radii]
    return [f"{radius:.6g}" for radius in radii]
