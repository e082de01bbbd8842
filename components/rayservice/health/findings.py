"""Why a generation cannot serve yet, and whether waiting can help."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rayservice.model.groups import HEAD_GROUP, RAY_CONTAINER
from rayservice.state.observations import UNHEALTHY, Application, Container, Pod, Serve, Snapshot

from .capacity import shortfalls
from .quoting import without_colours, without_inner_frames

_HOPELESS_PULL = re.compile(r"not ?found|manifest unknown|does not exist|denied|unauthorized|forbidden", re.IGNORECASE)
_QUOTED_LINES = 30
_STARTS_TRIED, _MOST_STARTS = 3, 20  # As Serve has it for a deployment's first replicas.


@dataclass(frozen=True)
class Finding:
    subject: str
    """The same from poll to poll while the trouble lasts."""
    text: str
    patience: float = math.inf
    """The seconds after which waiting has not helped and will not. 0 if that is known at once."""
    detail: str = ""
    """A traceback or a log's last lines."""
    log_of: tuple[str, str] | None = None
    """The pod and container whose log tells more."""
    explains: bool = True
    """False if it says no more than the counts and states on the status line."""

    @property
    def is_fault(self) -> bool:
        return self.patience < math.inf

    def in_full(self) -> str:
        lines = without_inner_frames(without_colours(self.detail)).strip().splitlines()
        if len(lines) > _QUOTED_LINES:
            lines = [lines[0], "...", *lines[-_QUOTED_LINES:]]
        return "\n".join([self.text, *(f"    {line}" for line in lines)])


def of_pods(snapshot: Snapshot) -> Iterator[Finding]:
    for group in snapshot.groups:
        if group.failure:
            patience = math.inf if "exceeded quota" in group.failure else 5
            yield Finding(f"group {group.name}", f"group {group.name} cannot create pods: {group.failure}", patience)
    for pod in snapshot.pods:
        if pod.scheduler_message:
            yield Finding(f"{pod.name} node", f"pod {pod.name} is unschedulable: {pod.scheduler_message}")
        if message := snapshot.mount_failures.get(pod.name):
            patience = 10 if "not found" in message or "non-existent" in message else math.inf
            yield Finding(f"{pod.name} volume", f"pod {pod.name} cannot mount a volume: {message}", patience)
        for container in pod.containers:
            yield from _of_container(pod, container)


def of_memory(snapshot: Snapshot) -> Iterator[Finding]:
    """For a generation that is new: one that has served for months may have been through this and recovered."""
    for pod in snapshot.pods:
        report = snapshot.reports.get(pod.name)
        if (report and report.oom_kills) or any(item.exit_reason == "OOMKilled" for item in pod.containers):
            text = f"pod {pod.name} ran out of memory (OOMKilled). Raise the memory of {_named(pod.group)}"
            yield Finding(f"{pod.name} memory", text, 0)


def of_nodes(snapshot: Snapshot, sizes: Mapping[str, int]) -> Iterator[Finding]:
    if snapshot.serve is None:
        yield Finding("dashboard", f"Ray's dashboard does not answer: {snapshot.dashboard_error}", explains=False)
        return
    for group, size in sizes.items():
        if (joined := snapshot.joined(group)) < size:
            text = f"{joined} of {size} pods of {_named(group)} have joined the Ray cluster"
            yield Finding(f"{group} nodes", text, explains=False)


def of_applications(snapshot: Snapshot, expected: Sequence[str], *, to_target: bool) -> Iterator[Finding]:
    """With `to_target`, an autoscaled deployment needs all that it has asked for, not only its minimum."""
    serve = snapshot.serve or Serve()
    for name in expected:
        if application := serve.applications.get(name):
            yield from _of_application(application, to_target)
        else:
            yield Finding(f"application {name}", f"application {name} has not been deployed")
    if not any(group.bounds and snapshot.joined(group.name) < group.bounds[1] for group in snapshot.groups):
        for text in shortfalls(serve.deployments, snapshot.nodes or ()):
            yield Finding("capacity", text, 3)


def of_failed_starts(snapshot: Snapshot, seen: dict[str, set[str]]) -> Iterator[Finding]:
    """Once one replica of a deployment has started, Serve retries the others for ever.

    `seen` keeps the replicas' ids from poll to poll.
    """
    for item in (snapshot.serve or Serve()).deployments:
        missing = item.target - item.running
        if item.running and missing > 0 and "failed to start" in item.message:
            seen[str(item)] = seen.get(str(item), set()) | item.replica_ids
            if (failed := len(seen[str(item)] - item.replica_ids)) >= min(_STARTS_TRIED * missing, _MOST_STARTS):
                yield Finding(f"{item} starts", f"{item} has failed to start a replica {failed} times", 0, item.message)


def of_proxies(snapshot: Snapshot, selector: Mapping[str, str]) -> Iterator[Finding]:
    pods = {pod.ip: pod for pod in snapshot.pods}
    for address, status in snapshot.serve.proxies if snapshot.serve else ():
        if (
            address in pods
            and status not in ("DRAINING", "DRAINED")
            and not (status == "HEALTHY" and pods[address].ready)
        ):
            state = "its pod is not Ready" if status == "HEALTHY" else status
            yield Finding(
                f"proxy {address}", f"the proxy in pod {pods[address].name} is not serving: {state}", explains=False
            )
    if not any(pod.ready and pod.matches(selector) for pod in snapshot.pods):
        yield Finding("endpoints", "no pod that would take traffic is Ready", explains=False)


def _of_container(pod: Pod, container: Container) -> Iterator[Finding]:
    subject, reason = f"container {container.name} of pod {pod.name}", container.waiting_reason
    if reason in ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"):
        # A registry may fail once; the kubelet tries again within 15 seconds.
        hopeless = reason in ("InvalidImageName", "ErrImageNeverPull") or _HOPELESS_PULL.search(
            container.waiting_message
        )
        yield Finding(subject, f"{subject} cannot pull its image: {container.waiting_message}", 0 if hopeless else 20)
    elif reason in ("CreateContainerConfigError", "CreateContainerError"):
        text = f"{subject} cannot be created: {container.waiting_message}"
        if container.name == RAY_CONTAINER and "runAsNonRoot" in container.waiting_message:
            text += ". Give the image a numeric USER other than 0, or set `podSecurity: image` to run it as it is"
        yield Finding(subject, text, 5)
    elif not container.running and container.restarts and (container.exit_code or reason == "CrashLoopBackOff"):
        text = f"{subject} keeps crashing, last with exit code {container.exit_code} ({container.exit_reason})"
        yield Finding(subject, text, 0, container.exit_message, (pod.name, container.name))


def _of_application(application: Application, to_target: bool) -> Iterator[Finding]:
    broken = [item for item in application.deployments if item.status in UNHEALTHY]
    for item in broken:
        yield Finding(str(item), f"{item} is {item.status}", 0, item.message)
    subject = f"application {application.name}"
    if application.status in UNHEALTHY and not broken:
        yield Finding(subject, f"{subject} is {application.status}", 0, application.message)
    elif application.status != "RUNNING" and not broken:
        yield Finding(subject, f"{subject} is {application.status}", detail=application.message, explains=False)
    for item in application.deployments:
        wanted = item.target if to_target else min(item.target, item.least)
        if item not in broken and item.running < wanted:
            first, _, rest = item.message.strip().partition("\n")
            reason = f": {first}" if first else ""
            text = f"{item} has {item.running} of {wanted} replicas{reason}"
            yield Finding(f"{item} replicas", text, detail=rest, explains=bool(reason))


def _named(group: str) -> str:
    return "the head" if group == HEAD_GROUP else f"group {group}"
