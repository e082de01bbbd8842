"""The state diagram in docs/architecture.md, drawn from the rollout's table of phases."""

import re
from collections import defaultdict

from rayservice.rollout.machine import ROUTES, next_phase
from rayservice.state.record import Phase, Strategy


def render(page: str) -> str:
    return re.sub(r"(?s)(?<=```mermaid\n).*?(?=```)", "\n".join(_lines()) + "\n", page)


def _lines() -> list[str]:
    """An arrow names its strategies unless all that pass through its phase take it."""
    arrows: defaultdict[tuple[Phase, Phase, bool], list[Strategy]] = defaultdict(list)
    for strategy, route in ROUTES.items():
        arrows[Phase.SETTLED, route.forward[0], False].append(strategy)
        for phase in (*route.forward, *route.back):
            done, failed = (next_phase(strategy, phase, failed) for failed in (False, True))
            arrows[phase, done, False].append(strategy)
            if done == Phase.CANARY:  # An update with no steps passes it by.
                arrows[phase, next_phase(strategy, done, False), False].append(strategy)
            if failed != done:
                arrows[phase, failed, True].append(strategy)
    lines = ["stateDiagram-v2", "    [*] --> settled"]
    for (source, target, is_failure), strategies in arrows.items():
        passing = [strategy for strategy, route in ROUTES.items() if source in (*route.forward, *route.back)]
        label = " ".join(filter(None, ["failed" * is_failure, "" if strategies == passing else ", ".join(strategies)]))
        lines.append(f"    {source.name.lower()} --> {target.name.lower()}{label and f': {label}'}")
    return lines
