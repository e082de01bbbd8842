"""A run's first step: it takes the lease, and stores the plan and the plan's generations."""

from collections.abc import Collection, Mapping

from rayservice.state import names
from rayservice.state.generation import Generation, Stage
from rayservice.state.plan import Plan

from .errors import RolloutError
from .failsafe import remove_failsafes, start_failsafe
from .interfaces import Launcher
from .run import Run
from .runtime import write_runtime


def register(run: Run, plan: Plan, objects: Mapping[str, str], in_state: Collection[str], launcher: Launcher) -> None:
    """Makes sure first that this is the cluster in which Pulumi has created `objects`."""
    live = {item.key: item for item in run.cluster.objects()}
    if missing := sorted(key for key, uid in objects.items() if key not in live or live[key].uid != uid):
        raise RolloutError(
            f"{missing[0]} is in Pulumi's state, but not in namespace {run.cluster.namespace} at "
            f"{run.cluster.server}. If it was deleted, run `pulumi up --refresh`. "
            "If not, the kubeconfig leads to another cluster."
        )
    run.writer.acquire(start_failsafe(run, plan, launcher) if plan.settings.failsafe else None)
    remove_failsafes(run, launcher, own=False)
    for name in (plan.serve_service, names.head_service_name(run.cluster.service)):
        if (service := live.get(f"Service/{name}")) and service.controller:
            run.writer.disown(name)
    record, groups = run.record, run.cluster.groups()
    entries = {
        release.generation: Generation(
            identity=release.identity,
            owner=release.owner,
            objects=tuple(sorted(key for key in objects if live[key].generation == release.generation)),
            templates={item.name: item.template for item in groups if item.generation == release.generation},
        )
        for release in plan.releases
    }
    running = {name for name, entry in record.generations.items() if entry.stage != Stage.STOPPED}
    tracked = {*entries, *running.intersection(in_state)}
    record = record.but(
        plan=plan.generation,
        generations={**entries, **record.generations},
        untracked=tuple(sorted({item.generation for item in live.values() if item.generation} - tracked)),
        deleted=tuple(name for name in record.deleted if name not in entries),
    )
    run.writer.save(record, {plan.generation: {names.PLAN_KEY: plan.to_bytes()}})
    for generation in sorted(filter(None, {plan.generation, record.stable, record.candidate})):
        write_runtime(run, generation, plan.settings)
