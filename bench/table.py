"""The rows of the benchmark's Markdown table."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from testbed.load import Result

HEADER = "| Figure | Measured | Baseline | Ratio | Target |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    figure: str
    measured: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""

    def __str__(self) -> str:
        return f"| {self.figure} | {self.measured} | {self.baseline} | {self.ratio} | {self.target} |"


def compared(
    figure: str,
    unit: str,
    measured: Sequence[float],
    baseline: Sequence[float],
    at_most: float | None = None,
    at_least: float | None = None,
) -> Row:
    """The ratio is that of the medians."""
    ratio, target = median(measured) / median(baseline), ""
    if at_most is not None:
        target = verdict(f"at most {at_most:g}", ratio <= at_most)
    if at_least is not None:
        target = verdict(f"at least {at_least:g}", ratio >= at_least)
    return Row(figure, spread(measured, unit), spread(baseline, unit), f"{ratio:.2f}", target)


def losses(figure: str, measured: Sequence[Result], baseline: Sequence[Result] = ()) -> Row:
    def count(results: Sequence[Result]) -> str:
        return f"{sum(bool(result.error) for result in results)} of {len(results):,}" if results else ""

    is_met = bool(measured) and not any(result.error for result in measured)
    return Row(figure, count(measured), count(baseline), target=verdict("0", is_met))


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def spread(samples: Sequence[float], unit: str) -> str:
    """The median, and the range if there is one."""
    digits = 1 if unit in ("s", "MB") and median(samples) < 100 else 0
    low, middle, high = (f"{value:,.{digits}f}" for value in (min(samples), median(samples), max(samples)))
    return f"{middle} {unit}" + (f" ({low} to {high})" if low != high else "")
