"""Why a generation cannot serve yet, and whether waiting can help."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rayservice.model.groups import HEAD_GROUP, RAY_CONTAINER
from rayservice.pod import protocol
from rayservice.state.observations import UNHEALTHY, Application, Container, Deployment, Eviction, Pod, Serve, Snapshot
from rayservice.state.reasons import Reason

from .capacity import shortfalls
from .quoting import excerpt

_HOPELESS_PULL = re.compile(r"not ?found|manifest unknown|does not exist|denied|unauthorized|forbidden", re.IGNORECASE)
_PULLS_TRIED = 3
# Not any "not found": a new node says that of its CSI driver for up to two minutes.
_MISSING_SOURCE = re.compile(r'(secret|configmap)s? "[^"]*" not found|references non-existent (secret|config) key')
_OVER_OWN_LIMIT = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage limit")
_UNSEEN_GRACE = 15
_STARTS_TRIED, _MAX_STARTS = 3, 20  # As Serve has it for a deployment's first replicas.


@dataclass(frozen=True)
class Finding:
    reason: Reason
    subject: str
    """The same from poll to poll while the trouble lasts."""
    text: str
    grace: float = math.inf
    """The seconds after which it fails the release. 0 if waiting cannot help."""
    detail: str = ""
    """A traceback or a log's last lines."""
    log_of: tuple[str, str] | None = None
    """The pod and container whose log tells more."""
    explains: bool = True
    """False if it says no more than the counts and states on the status line."""

    @property
    def is_fault(self) -> bool:
        return self.grace < math.inf

    def in_full(self) -> str:
        return "\n".join([self.text, *(f"    {line}" for line in excerpt(self.detail).splitlines())])


def of_pods(snapshot: Snapshot) -> Iterator[Finding]:
    for group in snapshot.groups:
        if group.failure:
            reason, grace = (Reason.NO_ROOM, math.inf) if "exceeded quota" in group.failure else (Reason.POD_REFUSED, 5)
            yield Finding(
                reason, f"group {group.name}", f"group {group.name} cannot create pods: {group.failure}", grace
            )
    for pod in snapshot.pods:
        if pod.scheduler_message and not pod.is_queued:
            reason = Reason.NO_ROOM if "Insufficient" in pod.scheduler_message else Reason.UNSCHEDULABLE
            yield Finding(reason, f"{pod.name} node", f"pod {pod.name} is unschedulable: {pod.scheduler_message}")
        if message := snapshot.mount_failures.get(pod.name):
            grace = 10 if _MISSING_SOURCE.search(message) else math.inf
            text = f"pod {pod.name} cannot mount a volume: {message}"
            yield Finding(Reason.MOUNT_FAILED, f"{pod.name} volume", text, grace)
        for container in pod.containers:
            yield from _of_container(pod, container, snapshot.failed_pulls.get((pod.name, container.name), 0))


def of_evictions(evictions: Sequence[Eviction]) -> Iterator[Finding]:
    """Tells each group's latest. A pod over its own limit will be so again, but another node may have room."""
    for group, latest in {item.group: item for item in evictions}.items():
        count = sum(item.group == group for item in evictions)
        others = f", as it did {count - 1} more of {_named(group)}" if count > 1 else ""
        text = f"the kubelet ended pod {latest.pod} ({latest.reason}){others}: {latest.message}"
        yield Finding(Reason.EVICTED, f"{group} evictions", text, 0 if _OVER_OWN_LIMIT.search(text) else math.inf)


def of_memory(snapshot: Snapshot) -> Iterator[Finding]:
    """For a generation that is new: one that has served for months may have been through this and recovered."""
    for pod in snapshot.pods:
        report = snapshot.reports.get(pod.name)
        if (report and report.oom_kills) or any(item.exit_reason == "OOMKilled" for item in pod.containers):
            text = f"pod {pod.name} ran out of memory (OOMKilled). Raise the memory of {_named(pod.group)}"
            yield Finding(Reason.OUT_OF_MEMORY, f"{pod.name} memory", text, 0)


def of_nodes(snapshot: Snapshot, sizes: Mapping[str, int]) -> Iterator[Finding]:
    for group in sorted(sizes.keys() - {group.name for group in snapshot.groups}):
        yield Finding(Reason.GROUP_DELETED, f"{group} Deployment", f"the Deployment of {_named(group)} was deleted", 0)
    if snapshot.forward_error:
        yield Finding(Reason.UNOBSERVABLE, "port-forward", snapshot.forward_error)
        return
    if snapshot.serve is None:
        text = f"Ray's dashboard does not answer: {snapshot.dashboard_error}"
        yield Finding(Reason.DASHBOARD_DOWN, "dashboard", text, explains=False)
        return
    for group, size in sizes.items():
        if (joined := snapshot.joined(group)) < size:
            unit = "replicas" if snapshot.hosts(group) > 1 else "pods"
            text = f"{joined} of {size} {unit} of {_named(group)} have joined the Ray cluster"
            yield Finding(Reason.NODES_MISSING, f"{group} nodes", text, explains=False)


def of_applications(snapshot: Snapshot, expected: Sequence[str], *, to_target: bool) -> Iterator[Finding]:
    """With `to_target`, an autoscaled deployment needs all that it has asked for, not only its minimum."""
    serve = snapshot.serve or Serve()
    for name in expected:
        if application := serve.applications.get(name):
            yield from _of_application(application, to_target)
        else:
            yield Finding(Reason.DEPLOYING, f"application {name}", f"application {name} has not been deployed")
    if not any(group.bounds and snapshot.joined(group.name) < group.bounds[1] for group in snapshot.groups):
        for text in shortfalls(serve.deployments, snapshot.nodes or ()):
            yield Finding(Reason.REPLICAS_DO_NOT_FIT, "capacity", text, 3)


def waits_only_for_unplaced(snapshot: Snapshot) -> bool:
    """Whether Serve says DEPLOYING on account of replicas that never had a node, and so hold no request."""
    unsettled = [item for item in (snapshot.serve or Serve()).deployments if item.status != "HEALTHY"]
    return bool(unsettled) and all(
        item.unplaced and item.running == item.target == len(item.replica_states) - item.unplaced for item in unsettled
    )


def of_failed_starts(snapshot: Snapshot, seen: dict[str, set[str]]) -> Iterator[Finding]:
    """Once one replica of a deployment has started, Serve retries the others for ever.

    `seen` keeps the replicas' ids from poll to poll.
    """
    for item in (snapshot.serve or Serve()).deployments:
        missing = item.target - item.running
        if item.running and missing > 0 and "failed to start" in item.message:
            seen[str(item)] = seen.get(str(item), set()) | item.replica_ids
            if (failed := len(seen[str(item)] - item.replica_ids)) >= min(_STARTS_TRIED * missing, _MAX_STARTS):
                text = f"{item} has failed to start a replica {failed} times"
                yield Finding(Reason.DEPLOY_FAILED, f"{item} starts", text, 0, item.message)


def of_proxies(snapshot: Snapshot, selector: Mapping[str, str]) -> Iterator[Finding]:
    pods = {pod.ip: pod for pod in snapshot.pods}
    for address, status in snapshot.serve.proxies if snapshot.serve else ():
        if (
            address in pods
            and status not in ("DRAINING", "DRAINED")
            and not (status == "HEALTHY" and pods[address].ready)
        ):
            state = "its pod is not Ready" if status == "HEALTHY" else status
            text = f"the proxy in pod {pods[address].name} is not serving: {state}"
            yield Finding(Reason.PROXY_NOT_READY, f"proxy {address}", text, explains=False)
    if not any(pod.ready and pod.matches(selector) for pod in snapshot.pods):
        yield Finding(Reason.NO_READY_POD, "endpoints", "no pod that would take traffic is Ready", explains=False)


def of_haproxies(snapshot: Snapshot) -> Iterator[Finding]:
    """HAProxy learns of replicas in a reload, after Serve calls them running. Until then none can count as unseen.

    Serve does not say which deployment takes the requests, so this waits only where each of them has a replica.
    """
    for application in snapshot.serve.applications.values() if snapshot.serve else ():
        deployments = application.deployments
        if not (application.has_route and deployments and all(item.running for item in deployments)):
            continue
        replicas = {replica for item in deployments for replica in item.replica_ids}
        for pod in snapshot.pods:
            report = snapshot.reports.get(pod.name)
            if pod.serving and report and report.routes_to is not None and replicas.isdisjoint(report.routes_to):
                text = f"HAProxy in pod {pod.name} has no replica of application {application.name} yet"
                yield Finding(Reason.PROXY_NOT_READY, f"HAProxy of {pod.name} for {application.name}", text)


def of_unseen_traffic(snapshot: Snapshot) -> Iterator[Finding]:
    for pod, report in snapshot.reports.items():
        if report and report.unseen:
            text = (
                f"the requests on port {report.unseen[0]} of pod {pod} cannot be seen, so an update could neither "
                f"judge nor drain them. Remove {protocol.CALLBACK_VARIABLE} and {protocol.HAPROXY_VARIABLE} from any "
                "runtime_env and set them in `env`, or use a supported version of Ray"
            )
            yield Finding(Reason.TRAFFIC_UNSEEN, f"traffic of {pod}", text, _UNSEEN_GRACE, explains=False)


def of_missing_reports(snapshot: Snapshot, selector: Mapping[str, str]) -> Iterator[Finding]:
    for pod in snapshot.pods:
        if pod.serving and pod.matches(selector) and not snapshot.reports.get(pod.name):
            yield Finding(Reason.UNOBSERVABLE, "counts", f"pod {pod.name} gives no count of its answers")


def _of_container(pod: Pod, container: Container, failed_pulls: int) -> Iterator[Finding]:
    subject, reason = f"container {container.name} of pod {pod.name}", container.waiting_reason
    if container.has_failed_to_pull or reason in ("InvalidImageName", "ErrImageNeverPull"):
        # Time says nothing here: the retry that succeeds may take minutes.
        may_pass = container.has_failed_to_pull and not _HOPELESS_PULL.search(container.waiting_message)
        grace = math.inf if may_pass and failed_pulls < _PULLS_TRIED else 0
        text = f"{subject} cannot pull its image: {container.waiting_message}"
        yield Finding(Reason.IMAGE_PULL_FAILED, subject, text, grace)
    elif reason in ("CreateContainerConfigError", "CreateContainerError"):
        text = f"{subject} cannot be created: {container.waiting_message}"
        if container.name == RAY_CONTAINER and "runAsNonRoot" in container.waiting_message:
            text += ". Give the image a numeric USER other than 0, or set `podSecurity: image` to run it as it is"
        yield Finding(Reason.CONTAINER_NOT_CREATED, subject, text, 5)
    elif not container.running and container.restarts and (container.exit_code or reason == "CrashLoopBackOff"):
        text = f"{subject} keeps crashing, last with exit code {container.exit_code} ({container.exit_reason})"
        yield Finding(Reason.CRASH_LOOP, subject, text, 0, container.exit_message, (pod.name, container.name))


def _of_application(application: Application, to_target: bool) -> Iterator[Finding]:
    broken = [item for item in application.deployments if item.status in UNHEALTHY]
    for item in broken:
        yield Finding(_why_unhealthy(item), str(item), f"{item} is {item.status}", 0, item.message)
    subject = f"application {application.name}"
    if application.status in UNHEALTHY and not broken:
        yield Finding(
            _why_unhealthy(application), subject, f"{subject} is {application.status}", 0, application.message
        )
    elif application.status != "RUNNING" and not broken:
        text = f"{subject} is {application.status}"
        yield Finding(Reason.DEPLOYING, subject, text, detail=application.message, explains=False)
    for item in application.deployments:
        wanted = item.target if to_target else min(item.target, item.min_replicas)
        if item not in broken and item.running < wanted:
            first, _, rest = item.message.strip().partition("\n")
            text = f"{item} has {item.running} of {wanted} replicas" + (f": {first}" if first else "")
            yield Finding(Reason.REPLICAS_MISSING, f"{item} replicas", text, detail=rest, explains=bool(first))


def _why_unhealthy(item: Application | Deployment) -> Reason:
    if item.status == "UNHEALTHY":
        return Reason.UNHEALTHY
    is_unknown = isinstance(item, Application) and "does not exist" in item.message
    return Reason.UNKNOWN_DEPLOYMENT if is_unknown else Reason.DEPLOY_FAILED


def _named(group: str) -> str:
    return "the head" if group == HEAD_GROUP else f"group {group}"
