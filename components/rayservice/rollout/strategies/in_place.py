"""Changing the generation that serves: its sizes always, and its applications with `serveUpdates: in-place`."""

from contextlib import suppress

from rayservice.health.capacity import has_room_to_surge
from rayservice.health.drift import Live, differences
from rayservice.model import serve
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.observe import look
from rayservice.rollout.run import Run
from rayservice.rollout.runtime import read_runtime, write_runtime
from rayservice.rollout.steps import switch as traffic
from rayservice.rollout.steps.bake import Bake
from rayservice.rollout.steps.checks import pass_checks
from rayservice.rollout.steps.disruption_budget import set_budget
from rayservice.rollout.steps.gate import Gate
from rayservice.rollout.steps.scale_in import Options, patient_options, wait_for_leavers
from rayservice.state.observations import Serve, Snapshot
from rayservice.state.plan import Plan
from rayservice.state.record import Generation, Phase

_ONE_AT_A_TIME = 1  # In percent, which Serve rounds up to a whole replica.


def adjust(run: Run, plan: Plan) -> None:
    generation, entry = plan.generation, run.record.generations[plan.generation]
    if is_as_planned(run, plan) and run.record.phase == Phase.SETTLED:
        return
    new_applications = entry.identity.applications != plan.identity.applications
    revision = run.record.revision + new_applications
    run.save(lambda record: record.but(phase=Phase.ADJUSTING))
    run.announce("Adjusting", f"{generation}: {'updating' if new_applications else 'resizing'} in place")
    if entry.exclude_head and not plan.exclude_head:  # First, since the change may leave no worker with a proxy.
        run.save(lambda record: record.with_generation(generation, exclude_head=False))
        traffic.point(run, plan, generation)
    try:
        _change(run, plan, new_applications)
    except ReleaseFailed as failure:
        run.announce("AdjustFailed", f"{generation} could not be changed in place: {failure}", warning=True)
        outcome = undo_adjustment(run, plan) or "It has its last good config and sizes back."
        raise ReleaseFailed(f"{generation} could not be changed in place. {outcome}\n{failure}") from None
    if entry.serve_digest != plan.serve_digest:
        run.save(lambda record: record.with_generation(generation, **_either(entry, plan)))
    write_runtime(run, generation, plan.settings, plan.serve)
    run.save(
        lambda record: record.with_generation(generation, identity=plan.identity, held=None, **plan.passed).but(
            phase=Phase.SETTLED, revision=revision
        )
    )
    traffic.point(run, plan, generation)
    run.announce("Adjusted", f"{generation}: changed in place")


def is_as_planned(run: Run, plan: Plan) -> bool:
    entry = run.record.generations[plan.generation]
    live = Live(run.record, run.cluster.objects() if plan.most else (), run.cluster.groups())
    return entry == entry.but(**plan.passed) and not any(differences(live, plan))


def undo_adjustment(run: Run, plan: Plan) -> str | None:
    """Undoes a change in place that failed or was cut short. Returns what went wrong with that, if anything."""
    generation = run.record.active or ""
    entry, last_good = run.record.generations.get(generation), read_runtime(run.cluster, generation).serve
    if entry and last_good:
        gate = Gate(
            run, generation, entry.sizes, entry.exclude_head, plan.settings.ready_timeout, fresh=False, most=entry.most
        )
        gate.scale()
        try:
            gate.settle(last_good)
        except ReleaseFailed as failure:
            return f"Its last good config does not come back either: {failure}"
    run.mark_settled()
    return None


def _either(entry: Generation, plan: Plan) -> dict[str, object]:
    """The last good config and the record are two writes. Between them, the record claims neither config."""
    same = entry.identity.applications == plan.identity.applications
    return {
        "identity": entry.identity if same else entry.identity.model_copy(update={"applications": ""}),
        "serve_digest": "",
        "sizes": {group: max(size, entry.sizes.get(group, 0)) for group, size in plan.sizes.items()},
    }


def _change(run: Run, plan: Plan, new_applications: bool) -> None:
    """Workers are added before replicas are, and replicas leave before workers do."""
    generation, settings = plan.generation, plan.settings
    before = look(run, generation, settings.ready_timeout)
    larger = {group: max(size, before.joined(group)) for group, size in plan.sizes.items()}
    growing = Gate(run, generation, larger, plan.exclude_head, settings.ready_timeout, fresh=False, most=plan.most)
    growing.scale()

    patient = patient_options(before, settings.drain_timeout)
    if patient and (last_good := read_runtime(run.cluster, generation).serve):
        with suppress(ReleaseFailed):  # The change may be the cure for what is wrong now.
            before = growing.settle(serve.with_all_options(last_good, patient))
    if new_applications:
        _replace_applications(run, plan, growing, before, patient)
    else:
        growing.settle(serve.with_all_options(plan.serve, patient))
    pass_checks(run, settings.checks, growing.selector, growing.deadline)
    if new_applications:
        Bake(run, plan).watch()

    wait_for_leavers(run, plan, generation)
    timeout = settings.ready_timeout + settings.drain_timeout
    shrinking = Gate(run, generation, plan.sizes, plan.exclude_head, timeout, fresh=False, most=plan.most)
    shrinking.scale()
    wait_for_leavers(run, plan, generation)
    set_budget(run, generation, shrinking.settle(plan.serve), plan.sizes)


def _replace_applications(run: Run, plan: Plan, gate: Gate, before: Snapshot, patient: Options) -> None:
    deployments = (before.serve or Serve()).deployments
    options = dict(patient)
    if plan.can_surge and has_room_to_surge(deployments, before.nodes or ()):
        for item in deployments:
            own = serve.listed_deployment(plan.serve, item.application, item.name).get("max_surge_percent")
            key = (item.application, item.name)
            options[key] = {**options.get(key, {}), "max_surge_percent": _ONE_AT_A_TIME if own is None else own}
    else:
        run.progress.warn(
            f"{plan.generation} cannot surge: a replica that must restart stops before its successor starts."
        )
    try:
        gate.prove(serve.with_all_options(plan.serve, options))
    except ReleaseFailed as failure:
        # The new code may lack a deployment of the old. Serve then refuses the config and keeps the old replicas.
        listed = {key: value for key, value in options.items() if serve.listed_deployment(plan.serve, *key)}
        if listed == options or "does not exist" not in str(failure):
            raise
        gate.prove(serve.with_all_options(plan.serve, listed))
