"""Corrects the record from the live objects. A record can be stale, lost or another cluster's; what serves is true."""

from rayservice.state.generation import Generation, Stage
from rayservice.state.identity import Identity
from rayservice.state.live import Live, is_selected
from rayservice.state.names import GENERATION_LABEL, NODE_TYPE_LABEL
from rayservice.state.reasons import Reason
from rayservice.state.record import LEAVING_PHASES, SHARING_PHASES, Failure, Phase, Record, Strategy, Update
from rayservice.state.sizes import FULL, fraction_of

_UNKNOWN_IDENTITY = Identity(cluster="", applications="", epoch="")


def reconcile(stored: Record, live: Live) -> Record:
    """Returns the record unchanged if the cluster agrees with it."""
    record = _with_live_steps(_with_live_entries(stored, live), live)
    if _is_contradicted(record, stored, live):
        return _from_selectors(record, live)
    if record.phase == Phase.BAKING and any(
        not service.selects(record.selector(record.candidate)) for service in live.serve_services
    ):
        return record.but(phase=Phase.SWITCHING)
    return record


def _with_live_entries(record: Record, live: Live) -> Record:
    selected = {name for name in live.generations if is_selected(name, live.serve_services, live.pods)}
    entries = {name: entry for name, entry in live.entries.items() if name not in record.deleted or name in selected}
    revision = max([record.revision, *(entry.revision for entry in entries.values())])
    record = record.but(generations={**record.generations, **entries}, revision=revision)
    for name in sorted(selected - record.generations.keys()):
        if any(live.sizes(name).values()):
            record = record.but(generations={**record.generations, name: _unknown_entry(name, record, live)})
    for name, entry in record.generations.items():
        # An entry that only the record has may describe another generation of the same name.
        is_confirmed = name in entries or entry.is_migrated or any(live.sizes(name).values())
        if not (name in live.serving or (name in live.generations and is_confirmed)):
            record = record.without_generation(name)
    for name in filter(None, (record.stable, record.candidate, record.standby)):
        is_in_gate = name not in (record.stable, record.standby) and record.phase not in SHARING_PHASES
        stages = (Stage.NEW, Stage.STARTED, Stage.GATED) if is_in_gate else (Stage.GATED,)
        if name not in record.generations or record.generations[name].stage not in stages:
            record = record.without_role(name)
    return record


def _unknown_entry(name: str, record: Record, live: Live) -> Generation:
    """Describes a generation of format 1, which has no entry of its own. It fits no config, so it will be replaced."""
    selectors = [item.selector for item in live.serve_services if item.selector.get(GENERATION_LABEL) == name]
    return Generation(
        identity=_UNKNOWN_IDENTITY,
        stage=Stage.GATED,
        revision=record.revision + 1,
        sizes=live.sizes(name),
        exclude_head=any(NODE_TYPE_LABEL in selector for selector in selectors),
    )


def _with_live_steps(record: Record, live: Live) -> Record:
    """Completes a record of format 1, which stored neither the strategy nor the step."""
    for name, entry in record.generations.items():
        if entry.step is None:
            sizes = live.sizes(name)
            is_recreated = name == record.stable and not any(sizes.values())
            step = FULL if is_recreated else fraction_of(entry.full_size.pods, sizes)
            record = record.with_generation(name, step=str(step))
            if is_recreated and record.update and record.phase != Phase.ROLLING:
                record = record.but(update=record.update.but(strategy=Strategy.RECREATE))
    return record


def _is_contradicted(record: Record, stored: Record, live: Live) -> bool:
    baked = _baked(record)
    if record.phase == Phase.SUSPENDING:  # It stops every generation that had started when it began.
        started = {name for name, entry in stored.generations.items() if entry.stage != Stage.NEW}
        return not {*live.serving, *baked} <= started
    may_serve = {record.stable}
    if record.phase in (*SHARING_PHASES, *LEAVING_PHASES) and record.phase != Phase.CANARY:
        may_serve.add(record.candidate)
    if record.phase in SHARING_PHASES and record.candidate in baked:
        return True  # The update has ended since.
    if live.serving:
        return not live.serving <= may_serve
    return bool(baked) and baked[0] != record.stable


def _baked(record: Record) -> list[str]:
    """Lists the generations that have passed a bake and were not stopped since, the latest first."""
    found = {name: entry.revision for name, entry in record.generations.items() if entry.stage == Stage.GATED}
    return sorted((name for name in found if found[name]), key=lambda name: (-found[name], name))


def _from_selectors(record: Record, live: Live) -> Record:
    """Gives the roles anew. A generation that has traffic and has passed no bake is an update's candidate."""
    serving, baked = sorted(live.serving & record.generations.keys()), _baked(record)
    stable = next(iter([*(name for name in baked if name in serving), *baked, *serving]), None)
    candidate = next((name for name in serving if name != stable), None)
    has_passed = candidate is not None and record.generations[candidate].stage == Stage.GATED
    for name in serving:  # Whatever it was before, it must now be drained.
        record = record.with_generation(name, stage=Stage.GATED)
    # Until a swap has ended, the standby Service still selects the generation that has taken the clients.
    undrained = {stable, candidate, record.stable if record.update else None}
    standby = live.standby if live.standby in record.generations.keys() - undrained else None
    record = record.settled().but(stable=stable, standby=standby)
    if stable is None or candidate is None:
        return record
    strategy = Strategy.BLUE_GREEN
    if record.generations[stable].pinned:
        is_recreated = record.generations[stable].fraction == FULL and not any(live.sizes(stable).values())
        strategy = Strategy.RECREATE if is_recreated else Strategy.ROLLING
    phase = Phase.ROLLING if strategy == Strategy.ROLLING else Phase.SWITCHING
    failure = None if has_passed else Failure(phase=phase, reason=Reason.SELECTED_BY_HAND)
    update = Update(strategy=strategy, revision=record.revision + 1, failure=failure)
    return record.with_generation(candidate, revision=0).but(phase=phase, candidate=candidate, update=update)
