"""Pulls the candidate's images onto the stable generation's nodes, before that gives up any of its room.

The time for a pull is then neither downtime nor time at reduced capacity, and an image that cannot be pulled stops
the update while the stable generation is whole.
"""

from collections.abc import Sequence

from rayservice.health import findings
from rayservice.manifests.puller import images_of, puller
from rayservice.model.fields import Document
from rayservice.model.units import format_duration
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import POLL, Run
from rayservice.rollout.stopwatch import Stopwatch
from rayservice.state.errors import Refused
from rayservice.state.observations import Container, LiveGroup, Pod, Snapshot
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason

_PLACING_TIMEOUT = 30
_AFTER_THE_PULL = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError", "CrashLoopBackOff")


def pull_images(run: Run, plan: Plan) -> None:
    """The phase PULLING. If nothing serves, there is nothing to spare by waiting."""
    if run.record.stable and run.can_serve(run.record.selector(run.record.stable)):
        _pull(run, plan, with_head=True)


def pull_workers_images(run: Run, plan: Plan) -> None:
    """For a rolling update, once its first pods run. Before that, these pods might take the quota that they need."""
    _pull(run, plan, with_head=False)


def _pull(run: Run, plan: Plan, with_head: bool) -> None:
    """A run that is interrupted leaves the pulls going, for the next one."""
    pullers = _create(run, plan, with_head) if plan.settings.pull_ahead else []
    try:
        _wait(run, plan, pullers)
    except ReleaseFailed:
        _delete(run, pullers)
        raise
    _delete(run, pullers)


def _create(run: Run, plan: Plan, with_head: bool) -> list[Document]:
    groups, stable = run.cluster.groups(), run.record.stable or ""
    old = [group for group in groups if group.generation == stable]
    wanted = [
        group
        for group in groups
        if group.generation == plan.generation
        and (with_head or not group.is_head)
        and (plan.sizes.get(group.name) or plan.max_sizes.get(group.name))
        and _must_pull(group, old)
    ]
    secret = run.cluster.find("Secret", plan.generation) if wanted else None
    if secret is None:
        return []
    pods, created = run.pods(stable), []
    for group in wanted:
        inherited = {item.name for item in _predecessors(group, old)}
        manifest = puller(group, sorted({pod.node for pod in pods if pod.node and pod.group in inherited}), secret)
        try:
            run.writer.create_puller(manifest)
            created.append(manifest)
        except Refused as refusal:
            run.progress.warn(f"The images of {plan.generation} are not pulled ahead: {refusal}")
    return created


def _predecessors(group: LiveGroup, old: Sequence[LiveGroup]) -> list[LiveGroup]:
    """Returns the groups whose nodes this one will get. Others may have nodes that cannot even run its images."""
    alike = [
        item
        for item in old
        if item.is_head == group.is_head
        and all(item.pulling.get(key) == group.pulling.get(key) for key in ("nodeSelector", "affinity"))
    ]
    return [item for item in alike if item.name == group.name] or alike


def _must_pull(group: LiveGroup, old: Sequence[LiveGroup]) -> bool:
    held = [{image["image"] for image in images_of(item)} for item in _predecessors(group, old)]
    return any(
        image.get("imagePullPolicy") == "Always" or not held or any(image["image"] not in images for images in held)
        for image in images_of(group)
    )


def _wait(run: Run, plan: Plan, pullers: Sequence[Document]) -> None:
    """A pod that finds no place says nothing about the image, so the update goes on without it."""
    if not pullers:
        return
    wanted, timeout = sum(item["spec"]["replicas"] for item in pullers), plan.settings.ready_timeout
    run.announce("Pulling", f"{plan.generation}: pulling its images")
    stopwatch = Stopwatch(run)
    while True:
        pods = [pod for item in pullers for pod in run.cluster.pods(item["spec"]["selector"]["matchLabels"])]
        placed = [pod for pod in pods if pod.scheduled and not pod.terminating]
        busy = [pod for pod in placed if not (pod.containers and all(map(_has_image, pod.containers)))]
        found = _failures(run, busy)
        stopwatch.judge(found)
        if not busy and len(placed) >= wanted:
            return
        if not busy and stopwatch.elapsed >= min(_PLACING_TIMEOUT, timeout):
            why = next((pod.scheduler_message for pod in pods if pod.scheduler_message), "a quota or a policy refuses")
            text = f"{wanted - len(placed)} of the {wanted} pods that pull the images of {plan.generation} cannot run"
            run.progress.warn(f"{text}, so their nodes pull later: {why}")
            return
        if stopwatch.elapsed >= timeout:
            text = f"node {busy[0].node} has not pulled its images within rollout.readyTimeout"
            causes = "".join(f"\n{item.text}" for item in found[:1])
            raise ReleaseFailed(Reason.IMAGE_PULL_FAILED, f"{text} ({format_duration(timeout)}){causes}")
        run.progress.show(f"{plan.generation}: pulling its images, {len(placed) - len(busy)}/{wanted} done")
        run.sleep(POLL)


def _has_image(container: Container) -> bool:
    return container.running or container.exit_code is not None or container.waiting_reason in _AFTER_THE_PULL


def _failures(run: Run, pods: Sequence[Pod]) -> list[findings.Finding]:
    has_failed = any(container.has_failed_to_pull for pod in pods for container in pod.containers)
    snapshot = Snapshot((), tuple(pods), failed_pulls=run.cluster.failed_pulls() if has_failed else {})
    return [item for item in findings.of_pods(snapshot) if item.reason == Reason.IMAGE_PULL_FAILED]


def _delete(run: Run, pullers: Sequence[Document]) -> None:
    for item in pullers:
        run.writer.delete_puller(item["metadata"]["name"])
