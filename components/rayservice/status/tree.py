"""A status as text for people."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rayservice.health.analysis import described_side
from rayservice.model.fields import Document
from rayservice.model.text import printable
from rayservice.state.history import Figures

from .report import is_healthy

_QUOTED_LINES = 12
# A cluster's condition is shown only when it is not as it should be.
_USUAL = {"HeadPodReady": "True", "RayClusterProvisioned": "True"}


@dataclass(frozen=True)
class _Node:
    text: str
    children: Sequence["_Node"] = ()
    message: str = ""


def tree(name: str, status: Document) -> str:
    verdict = "not healthy" if not is_healthy(status) else "healthy, with drift" if status["drift"] else "healthy"
    active = status["activeServiceStatus"]
    revision = f"revision {active.get('revision') or status['observedGeneration']}"
    revision += f" (a rollback to {active['rollbackOf']})" if active.get("rollbackOf") else ""
    generations = [(role, status[f"{role}ServiceStatus"]) for role in ("active", "pending", "standby")]
    children = [
        *map(_condition, status["conditions"]),
        *_drift(status["drift"]),
        *map(_split, status.get("trafficSplits", ())),
        *(_generation(*item) for item in generations if item[1]),
    ]
    if failure := status["lastFailure"]:
        children.append(_Node("last failure: {rayClusterName} in {phase} at {time}: {reason}".format(**failure)))
    title = f"{name}: {verdict}, {revision}, {status['numServeEndpoints']} ready endpoints"
    return printable("\n".join(_lines(_Node(title, children))))


def _drift(found: Sequence[Document] | None) -> list[_Node]:
    if found is None:
        return [_Node("drift: not known, since these credentials may not list all of the service's objects")]
    items = [_Node(item["message"]) for item in found]
    return [_Node("drift, which `pulumi up --refresh` corrects", items)] if items else []


def _split(split: Document) -> _Node:
    lines = [f"header route: {', '.join(split['headers'])}"] if split["headers"] else []
    lines += [f"sticky by {split['sticky']}"] if split["sticky"] else []
    if mirror := split["mirror"]:
        lines.append(f"mirror: {mirror['weight']} of {', '.join(mirror['paths'])}")
    if split["podsThatCannotSplit"]:
        lines.append("the main release cannot forward requests: it runs HAProxy, or an earlier release deployed it")
    elif split["splittingPods"] < split["pods"]:
        lines.append("the other pods answer its part themselves, since it is out of reach or fails its requests")
    for key, title in (("main", "main release"), ("target", split["kind"])) if "counts" in split else ():
        side = split[key] and described_side(Figures.model_validate(split[key]), split[key]["percentile"])
        lines.append(f"{title}, in its last minutes with traffic: {side or 'no requests yet'}")
    followed = "by {splittingPods} of {pods} pods".format(**split)
    return _Node(f"{split['kind']}: {split['weight']} to {split['rayClusterName']}, {followed}", [*map(_Node, lines)])


def _generation(role: str, status: Document) -> _Node:
    cluster, dashboard = status["rayClusterStatus"], status["dashboardStatus"]
    head = cluster["head"]
    workers = "{desiredWorkerReplicas} desired, {availableWorkerReplicas} running, {readyWorkerReplicas} ready"
    amounts = ((what, cluster[f"desired{what}"]) for what in ("CPU", "Memory", "GPU", "TPU"))
    groups = [
        _Node(f"{name}: {item['availableReplicas']}/{item['desiredReplicas']} running{_hosts(item)}, {item['image']}")
        for name, item in cluster["workerGroups"].items()
        if len(cluster["workerGroups"]) > 1 or item["image"] != status["image"] or "hosts" in item
    ]
    answers = "answers" if dashboard["isHealthy"] else "does not answer"
    children = [
        _Node(f"image: {status['image']}"),
        _Node(f"head: {head['podName'] or 'none'} {head['podIP']}".rstrip()),
        _Node(f"workers: {workers.format(**cluster)}", groups),
        _Node(f"requests: {', '.join(f'{what} {amount}' for what, amount in amounts if amount != '0') or 'none'}"),
        *(_condition(item) for item in cluster["conditions"] if item["status"] != _USUAL.get(item["type"], "False")),
        _Node(f"dashboard: {answers}{_since(dashboard['healthLastUpdateTime'])}", message=dashboard["message"]),
        *(_state(f"application {name}", item) for name, item in status["applicationStatuses"].items()),
    ]
    return _Node(f"{role}: {status['rayClusterName']}", children)


def _hosts(group: Document) -> str:
    return f", each of {group['hosts']} hosts" if "hosts" in group else ""


def _state(name: str, status: Document) -> _Node:
    deployments = [_state(key, item) for key, item in status.get("serveDeploymentStatuses", {}).items()]
    replicas = ", {replicas}/{targetReplicas} replicas".format(**status) if "replicas" in status else ""
    replicas += f" of {status['podsPerReplica']} pods" if "podsPerReplica" in status else ""
    return _Node(
        f"{name}: {status['status']}{_since(status['lastUpdateTime'])}{replicas}", deployments, status["message"]
    )


def _condition(item: Document) -> _Node:
    return _Node(f"{item['type']}: {item['status']}{_since(item['lastTransitionTime'])} ({item['message']})")


def _since(time: str | None) -> str:
    return f" since {time}" if time else ""


def _lines(node: _Node) -> Iterator[str]:
    yield node.text
    quoted = node.message.splitlines()
    if len(quoted) > _QUOTED_LINES:
        quoted = [quoted[0], "...", *quoted[2 - _QUOTED_LINES :]]
    yield from (f"{'│' if node.children else ' '}  {line}" for line in quoted)
    for index, child in enumerate(node.children, 1):
        first, rest = ("└─ ", "   ") if index == len(node.children) else ("├─ ", "│  ")
        yield from (f"{rest if number else first}{line}" for number, line in enumerate(_lines(child)))
