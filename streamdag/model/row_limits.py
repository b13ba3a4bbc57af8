"""A limit on a row count in a spec: absolute, such as 100, or relative, such as 5%."""

from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple


class Limit(NamedTuple):
    amount: Decimal
    is_percent: bool

    def allows(self, count: int | Fraction, total: int | Fraction = 1) -> bool:
        return count <= Fraction(self.amount) * (Fraction(total, 100) if self.is_percent else 1)

    def __str__(self) -> str:
        return f"{self.amount}%" if self.is_percent else f"{self.amount:,}"


# A parameter with this annotation accepts only a percentage.
type Share = Limit


def format_percentage(count: int | Fraction, total: int = 1) -> str:
    """Return `count` as a percentage of `total`, with three significant digits."""
    if not total:
        return "0%"
    percentage = float(f"{100 * float(count) / float(total):.3g}")
    return f"{percentage:,g}%"
