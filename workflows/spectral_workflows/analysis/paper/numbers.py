"""A number, or a mean and its standard error, with the digits that are worth printing."""

import math
from decimal import Decimal
from typing import NamedTuple

#: Significant digits of a number that has no standard error.
DIGITS = 4
#: A standard error below this share of the mean is left out: a limit law is the same for all seeds, up to round-off.
NEGLIGIBLE = 1e-6
_PLAIN_EXPONENTS = range(-4, 5)


class Number(NamedTuple):
    """(value ± error) × 10^exponent. The value may be `inf` or `-inf`, and the error empty."""

    value: str
    error: str = ""
    exponent: int = 0


def rounded(value: float, error: float = math.nan) -> Number:
    """The error has one significant digit, or two if it starts with 1 or 2, and the value ends at the same place."""
    if math.isinf(value):
        return Number(str(value))
    if math.isfinite(error) and error > NEGLIGIBLE * abs(value):
        leading = Decimal(f"{error:.1e}")
        place = leading.adjusted() - (leading.as_tuple().digits[0] <= 2)
        parts = [Decimal(each).quantize(Decimal(1).scaleb(place)) for each in (value, error)]
    elif value == int(value) and abs(value) < 10**_PLAIN_EXPONENTS.stop:
        return Number(str(int(value)))
    else:
        parts = [Decimal(f"{value:.{DIGITS - 1}e}")]
    exponent = max(part.adjusted() for part in parts if part)
    exponent *= exponent not in _PLAIN_EXPONENTS
    mantissa, *spread = (f"{part.scaleb(-exponent):zf}" for part in parts)
    return Number(mantissa, "".join(spread), exponent)


def exact(text: str) -> Number:
    """A setting's number, as Python writes it."""
    mantissa, _, exponent = text.partition("e")
    return Number(mantissa, "", int(exponent or 0))
