"""One poll of the gate on a large generation, against a small one. The replies are simulated; our clients are real."""

import time
from collections.abc import Iterator

from rayservice.health import findings
from rayservice.rollout.observe import observe
from rayservice.state import names
from rayservice.state.observations import Snapshot

from .simulated import APPLICATION, GENERATION, Simulation
from .table import Row, compared
from .workbench import Workbench, by_turns


def measure(bench: Workbench) -> Iterator[Row]:
    large, small = Simulation(pods=500, replicas=2000), Simulation(pods=5, replicas=20)
    calls: dict[Simulation, list[float]] = {large: [], small: []}
    milliseconds: dict[Simulation, list[float]] = {large: [], small: []}
    for simulation in (large, small):
        poll(simulation)  # The first poll also reads the tokens.
    for simulation in by_turns((large, small), bench.rounds):
        simulation.calls.clear()
        began = time.process_time()
        poll(simulation)
        milliseconds[simulation].append((time.process_time() - began) * 1000)
        calls[simulation].append(len(simulation.calls))
    figure = "One poll of 500 pods and 2,000 replicas, against 5 and 20"
    yield compared(f"{figure}: API calls", "calls", calls[large], calls[small], at_most=1)
    yield compared(f"{figure}: our CPU time", "ms", milliseconds[large], milliseconds[small])


def poll(simulation: Simulation) -> Snapshot:
    """Looks at the generation and judges it, as the gate does."""
    snapshot = observe(simulation.cluster, simulation.ray, GENERATION)
    found = [
        *findings.of_memory(snapshot),
        *findings.of_pods(snapshot),
        *findings.of_nodes(snapshot, simulation.sizes),
        *findings.of_applications(snapshot, [APPLICATION], to_target=True),
        *findings.of_proxies(snapshot, names.serve_selector(GENERATION, exclude_head=False)),
    ]
    if found:
        raise RuntimeError(f"the simulated generation is not healthy: {found[0].text}")
    return snapshot
