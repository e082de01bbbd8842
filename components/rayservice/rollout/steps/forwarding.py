"""Has a failed generation hand its requests to the one before it, which takes effect sooner than any selector."""

from rayservice.model.fields import Document
from rayservice.model.ports import GRPC_PORT_NAME, SERVE_PORT_NAME
from rayservice.pod import protocol
from rayservice.rollout.run import Run
from rayservice.state.observations import Pod


def forward_to_fallback(run: Run, generation: str) -> bool:
    """Gives the fallback's addresses as they are now. Returns whether each pod that takes traffic forwards.

    One that gives no report now is taken to do what it said last.
    """
    pods, selector = run.pods(generation), run.record.fallback
    targets = [pod for pod in run.cluster.pods(selector) if pod.serving] if selector else []
    targets = [pod for pod in targets if pod.generation != generation]
    order = order_to(run, pods[0], targets, run.record.stable) if pods else None
    reports = run.writer.orders.send(pods, protocol.FORWARD, {"forward": order})
    run.is_forwarding |= {pod: report.forwarding for pod, report in reports.items() if report}
    serving = [pod for pod in pods if pod.serving and pod.matches(run.record.selector(generation))]
    return all(run.is_forwarding.get(pod.name) for pod in serving)


def stop_forwarding(run: Run, generation: str) -> None:
    run.writer.orders.send(run.pods(generation), protocol.FORWARD, {"forward": None})


def mark_of(run: Run, generation: str) -> str:
    if generation not in run.marks:
        run.marks[generation] = protocol.mark_of(run.cluster.secret(generation, protocol.CONTROL_TOKEN) or b"")
    return run.marks[generation]


def order_to(run: Run, source: Pod, targets: list[Pod], generation: str | None) -> Document | None:
    """What an adopted Service selected is no generation. It may not name its port, and then has the same."""
    if not targets or targets[0].serves_tls != source.serves_tls:
        return None
    return {
        "addresses": [pod.ip for pod in targets],
        "httpPort": targets[0].ports.get(SERVE_PORT_NAME, source.ports.get(SERVE_PORT_NAME)),
        "grpcPort": targets[0].ports.get(GRPC_PORT_NAME),
        "tls": source.serves_tls,
        "mark": generation and mark_of(run, generation),
    }
