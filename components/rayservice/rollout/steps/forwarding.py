"""Has one generation's proxies hand requests to another, which takes effect sooner than any selector.

A failed generation forwards all of its requests to the one before it. The stable generation forwards a part of them
(a *split*) to a canary, or to the standby.
"""

from rayservice.model.canary import ratio
from rayservice.model.fields import Document
from rayservice.model.ports import GRPC_PORT_NAME, SERVE_PORT_NAME
from rayservice.pod import protocol
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.runtime import read_runtime, write_split
from rayservice.state import names
from rayservice.state.canary import why_not_split
from rayservice.state.observations import Pod, Report
from rayservice.state.plan import Plan

from .selectors import move_standby_service

LAPSE = 20
"""The seconds after which a step's weight is 0 again, unless the deployer has renewed it."""
_STANDBY_TIMEOUT = 15


def forward_to_fallback(run: Run, generation: str) -> bool:
    """Gives the fallback's addresses as they are now. Returns whether each pod that takes traffic forwards.

    One that gives no report now is taken to do what it said last.
    """
    pods, selector = run.pods(generation), run.record.fallback
    targets = [pod for pod in run.cluster.pods(selector) if pod.serving] if selector else []
    targets = [pod for pod in targets if pod.generation != generation]
    order = _order_to(run, pods[0], targets, run.record.stable) if pods else None
    reports = run.writer.orders.send(pods, protocol.FORWARD, {"forward": order})
    run.is_forwarding |= {pod: report.forwarding for pod, report in reports.items() if report}
    serving = [pod for pod in pods if pod.serving and pod.matches(run.record.selector(generation))]
    return all(run.is_forwarding.get(pod.name) for pod in serving)


def stop_forwarding(run: Run, generation: str) -> None:
    run.writer.orders.send(run.pods(generation), protocol.FORWARD, {"forward": None})


def _mark_of(run: Run, generation: str) -> str:
    if generation not in run.marks:
        run.marks[generation] = protocol.mark_of(run.cluster.secret(generation, protocol.CONTROL_TOKEN) or b"")
    return run.marks[generation]


def _order_to(run: Run, source: Pod, targets: list[Pod], generation: str | None) -> Document | None:
    """What an adopted Service selected is no generation. It may not name its port, and then has the same."""
    if not targets or targets[0].serves_tls != source.serves_tls:
        return None
    return {
        "addresses": [pod.ip for pod in targets],
        "httpPort": targets[0].ports.get(SERVE_PORT_NAME, source.ports.get(SERVE_PORT_NAME)),
        "grpcPort": targets[0].ports.get(GRPC_PORT_NAME),
        "tls": source.serves_tls,
        "mark": generation and _mark_of(run, generation),
    }


def order_step(run: Run, stable: str, candidate: str, weight: float) -> dict[str, Report | None]:
    """Gives the candidate's addresses as they are now. Returns the report of each pod that takes traffic."""
    pods, selector = run.pods(stable), run.record.selector(stable)
    targets = [pod for pod in run.cluster.pods(run.record.selector(candidate)) if pod.serving]
    order = _order_to(run, pods[0], targets, candidate) if pods else None
    # The clients that a standby had stay with it as it is promoted.
    kept = {key: value for key, value in _standby_split(run, stable, candidate).items() if key in ("headers", "sticky")}
    split = order and {**order, **kept, "generation": candidate, "weight": weight}
    reports = run.writer.orders.send(pods, protocol.SPLIT, {"split": split, "seconds": LAPSE})
    return {pod.name: reports.get(pod.name) for pod in pods if pod.serving and pod.matches(selector)}


def end_step(run: Run, stable: str) -> None:
    """Returns once every pod has confirmed the weight of 0, or the earlier order has lapsed."""
    end = run.now() + LAPSE
    while None in run.writer.orders.send(run.pods(stable), protocol.SPLIT, {"split": None}).values():
        if run.now() >= end:
            return
        run.sleep(POLL)


def give_standby_traffic(run: Run, plan: Plan, generation: str) -> None:
    """Has the main release's generation follow `standby.traffic`, if the plan's standby is the one that runs."""
    standby, entry = plan.standby, run.record.generations[generation]
    if standby and standby.traffic and standby.generation == run.record.standby != generation:
        move_standby_service(run, standby.generation, plan.settings.min_drain)
        write_split(run, generation, _standby_order(run, standby))
    elif entry.splits_to and not (entry.splits_to == plan.generation == run.record.standby):
        write_split(run, generation, None)  # A standby that is being promoted keeps its part until the switch.


def stop_splitting_to(run: Run, target: str | None) -> None:
    for generation, entry in run.record.generations.items():
        if target and entry.splits_to == target:
            write_split(run, generation, None)


def warn_if_not_split(run: Run, generation: str) -> None:
    """Call this once the standby's Service leads to the standby."""
    pods, end = run.pods(generation), run.now() + _STANDBY_TIMEOUT
    while run.record.generations[generation].splits_to:
        reports = run.ray.tell(pods, protocol.REPORT)
        if skip := why_not_split(run.record, generation, pods, reports, None):
            return run.progress.warn(f"The standby gets no traffic, since {generation} {skip}.")
        serving = [pod.name for pod in pods if pod.serving and pod.matches(run.record.selector(generation))]
        idle = [pod for pod in serving if not ((report := reports.get(pod)) and report.is_splitting(protocol.STANDBY))]
        if not idle:
            break
        if run.now() >= end:
            return run.progress.warn(f"Pod {idle[0]} hands the standby no requests: it is out of reach, or fails them.")
        run.sleep(POLL)
    return None


def _standby_split(run: Run, stable: str, candidate: str) -> Document:
    return (run.record.generations[stable].splits_to == candidate and read_runtime(run, stable).split) or {}


def _standby_order(run: Run, standby: Plan) -> Document:
    """It names the standby's Service, which follows the standby's pods while no deployer is there."""
    assert standby.traffic
    given, mirror = standby.traffic.split, standby.traffic.split.mirror
    return {
        "generation": standby.generation,
        "host": f"{names.standby_service_name(run.cluster.service)}.{run.cluster.namespace}.svc",
        "httpPort": standby.traffic.http_port,
        "grpcPort": standby.traffic.grpc_port,
        "tls": standby.traffic.tls,
        "mark": _mark_of(run, standby.generation),
        "weight": float(ratio(given.weight)),
        "headers": given.headers,
        "sticky": given.sticky,
        "mirror": mirror and {**mirror.model_dump(mode="json"), "weight": float(ratio(mirror.weight))},
    }
