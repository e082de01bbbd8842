"""ADJUSTING changes the stable generation's sizes, and with `serveUpdates: in-place` its applications too.

REVERTING gives it back its last good config and sizes.
"""

from contextlib import suppress

from rayservice.health.capacity import has_room_to_surge
from rayservice.health.failures import baseline_of
from rayservice.model import serve
from rayservice.model.units import format_duration
from rayservice.pod.versions import SURGE
from rayservice.rollout.errors import ReleaseFailed
from rayservice.rollout.run import Run
from rayservice.rollout.runtime import read_runtime, write_runtime
from rayservice.rollout.steps.bake import Bake
from rayservice.rollout.steps.disruption_budget import set_budget
from rayservice.rollout.steps.old_ray import older_than
from rayservice.rollout.steps.readiness import Readiness
from rayservice.rollout.steps.scale_in import Options, shutdown_options, wait_for_scale_in
from rayservice.rollout.steps.selectors import set_selector
from rayservice.rollout.steps.sizes import set_pods
from rayservice.rollout.stopwatch import look
from rayservice.state.observations import Serve, Snapshot
from rayservice.state.plan import Plan
from rayservice.state.reasons import Reason

_ONE_AT_A_TIME = 1  # In percent, which Serve rounds up to a whole replica.


def adjust(run: Run, plan: Plan) -> None:
    """Workers are added before replicas are, and replicas leave before workers do."""
    generation, settings, update = plan.generation, plan.settings, run.record.update
    assert update
    entry = run.record.generations[generation]
    is_new_release = entry.identity != plan.identity
    run.announce("Adjusting", f"{generation}: {'updating' if is_new_release else 'resizing'} in place")
    before = look(run, generation, settings.ready_timeout)
    # The head joins the Service first, since the change may leave no worker with a proxy.
    run.update_generation(generation, modified=True, exclude_head=entry.exclude_head and plan.exclude_head)
    with suppress(ReleaseFailed):  # The change may yet bring Ready pods.
        set_selector(run, plan, generation)
    _grow_and_test(run, plan, before, is_new_release)
    if run.record.failsafe:
        run.writer.save(run.record.but(update=update.but(has_passed=True)))

    wait_for_scale_in(run, plan, generation)
    set_pods(run, generation, plan.sizes, plan.max_sizes)
    wait_for_scale_in(run, plan, generation)
    final = Readiness(run, generation, plan.sizes, plan.exclude_head, settings.ready_timeout + settings.drain_timeout)
    set_budget(run, generation, final.settle(plan.serve), plan.sizes)

    write_runtime(run, generation, settings, plan.serve, pinned=None, step="1", **plan.passed)
    try:  # A head that restarted just before that write has restored the earlier config.
        final.require_same_config()
    except ReleaseFailed:
        final.settle(plan.serve)
    run.writer.save(run.record.with_generation(generation, modified=False).but(revision=update.revision))
    set_selector(run, plan, generation)
    run.announce("Adjusted", f"{generation}: changed in place")


def revert(run: Run, plan: Plan) -> None:
    """The change is undone once Serve has taken the last good config, even if that is as unhealthy as it was before."""
    generation = run.record.stable
    if generation is None or not (entry := run.record.generations[generation]).modified:
        return
    set_pods(run, generation, entry.sizes, entry.max_sizes)
    readiness = Readiness(run, generation, entry.sizes, entry.exclude_head, plan.settings.ready_timeout)
    try:
        if last_good := read_runtime(run, generation).serve:
            readiness.settle(last_good, is_undo=True)
    except ReleaseFailed:
        run.update_generation(generation, modified=readiness.config is None)
        raise
    run.update_generation(generation, modified=False)


def _grow_and_test(run: Run, plan: Plan, before: Snapshot, is_new_release: bool) -> None:
    generation, settings, baseline = plan.generation, plan.settings, baseline_of(before.reports.values())
    joined = {group: max(size, before.joined(group)) for group, size in plan.sizes.items()}
    set_pods(run, generation, joined, plan.max_sizes)
    options = shutdown_options(before, settings.drain_timeout)
    if options and (last_good := read_runtime(run, generation).serve):
        exclude_head = run.record.generations[generation].exclude_head
        preparing = Readiness(run, generation, joined, exclude_head, settings.ready_timeout)
        try:
            before = preparing.settle(serve.with_all_options(last_good, options))
        except ReleaseFailed:
            if preparing.config is None:  # The workers did not come. For anything else, the change may be the cure.
                raise
    readiness = Readiness(run, generation, joined, plan.exclude_head, settings.ready_timeout)
    if is_new_release:
        _replace_applications(run, plan, readiness, before, options)
    else:
        readiness.settle(serve.with_all_options(plan.serve, options))
    readiness.pass_checks(settings.checks)
    if is_new_release:
        if settings.bake:
            run.announce("Baking", f"{generation}: its bake of {format_duration(settings.bake)} begins")
        Bake(run, plan, baseline).watch()
        readiness.require_same_config()


def _replace_applications(run: Run, plan: Plan, readiness: Readiness, before: Snapshot, shutdown: Options) -> None:
    deployments = (before.serve or Serve()).deployments
    options = dict(shutdown)
    can_surge = plan.can_surge and not older_than(SURGE, before)
    if can_surge and has_room_to_surge(deployments, before.nodes or ()):
        for item in deployments:
            own = serve.listed_deployment(plan.serve, item.application, item.name).get("max_surge_percent")
            key = (item.application, item.name)
            options[key] = {**options.get(key, {}), "max_surge_percent": _ONE_AT_A_TIME if own is None else own}
    else:
        run.progress.warn(
            f"{plan.generation} cannot surge: a replica that must restart stops before its successor starts."
        )
    try:
        readiness.prove(serve.with_all_options(plan.serve, options))
    except ReleaseFailed as failure:
        # The new code may lack a deployment of the old. Serve then refuses the config and keeps the old replicas.
        listed = {key: value for key, value in options.items() if serve.listed_deployment(plan.serve, *key)}
        if listed == options or failure.reason != Reason.UNKNOWN_DEPLOYMENT:
            raise
        readiness.prove(serve.with_all_options(plan.serve, listed))
