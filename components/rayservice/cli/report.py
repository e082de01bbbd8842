"""Printing what is wrong with a file."""

import sys
from collections.abc import Iterable

from rayservice.model.errors import Problem, has_errors


def report(problems: Iterable[Problem]) -> int:
    """Prints the warnings and then the errors, and returns the exit code."""
    found = sorted(dict.fromkeys(problems), key=lambda problem: not problem.is_warning)
    for problem in found:
        print(f"{'warning' if problem.is_warning else 'error'}: {problem}", file=sys.stderr)
    return int(has_errors(found))
