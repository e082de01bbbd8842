"""A run's first step: taking the service over, and entering the plan's generations in the record."""

from collections.abc import Collection, Mapping

from rayservice.state import names
from rayservice.state.identity import Identity
from rayservice.state.plan import Plan
from rayservice.state.record import Generation, Record, Recoveries, Stage

from .errors import RolloutError
from .run import Run

_FORGOTTEN_AFTER = 24 * 3600
_UNKNOWN_IDENTITY = Identity(cluster="", applications="", epoch="")


def register(run: Run, plan: Plan, objects: Mapping[str, str]) -> None:
    """Notes that the plan's generations are whole in Pulumi's state, having made sure that we see Pulumi's cluster."""
    live = {item.key: item for item in run.cluster.objects()}
    if missing := sorted(key for key, uid in objects.items() if key not in live or live[key].uid != uid):
        raise RolloutError(
            f"{missing[0]} is in Pulumi's state, but not in namespace {run.cluster.namespace} at "
            f"{run.cluster.api.server}. If it was deleted, run `pulumi up --refresh`. "
            "If not, the kubeconfig leads to another cluster."
        )
    run.take_over()
    for name in (plan.serve_service, names.head_service_name(run.cluster.service)):
        if (service := live.get(f"Service/{name}")) and service.controller:
            run.cluster.disown(name)
    groups = run.cluster.groups()
    entries = {
        release.generation: Generation(
            identity=release.identity,
            owner=release.owner,
            objects=tuple(sorted(key for key in objects if live[key].generation == release.generation)),
            templates={item.name: item.template for item in groups if item.generation == release.generation},
        )
        for release in plan.releases
    }
    serving, exclude_head = _selected(run, {item.generation for item in live.values() if item.generation})

    def with_entries(record: Record) -> Record:
        record = record.but(generations={**entries, **record.generations})
        if serving == record.standby:  # By hand. It must be drained before it is a standby again.
            record = record.but(standby=None)
        if serving and serving not in record.generations and record.active is None:
            found = Generation(identity=_UNKNOWN_IDENTITY, stage=Stage.GATED, exclude_head=exclude_head)
            record = record.but(active=serving, generations={**record.generations, serving: found})
        return record

    run.save(with_entries)


def count_recovery(run: Run) -> None:
    now, before = run.clock.now(), run.record.recoveries
    count = 1 if now - before.last > _FORGOTTEN_AFTER else before.count + 1
    run.save(lambda record: record.but(recoveries=Recoveries(count=count, last=now)))
    run.announce("Recovering", f"{run.record.active}: unhealthy for too long; replacing it", warning=True)


def _selected(run: Run, generations: Collection[str]) -> tuple[str | None, bool]:
    """With the record lost, the selectors still tell which generation must not be stopped, and if its head is out."""
    for selector in (service.selector for service in run.cluster.serve_services()):
        if names.OVERLAP_LABEL in selector:
            pods = [pod for pod in run.cluster.pods(selector) if pod.serving and pod.generation in generations]
            if pods:
                return pods[0].generation, not any(pod.is_head and pod.generation == pods[0].generation for pod in pods)
        elif selector.get(names.GENERATION_LABEL) in generations:
            return selector[names.GENERATION_LABEL], names.NODE_TYPE_LABEL in selector
    return None, False
