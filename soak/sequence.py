"""The soak's updates and faults, as a pure function of the seed.

They are dealt from a shuffled deck, so each run of 50 has every kind of update and every fault.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from random import Random


class Kind(StrEnum):
    BLUE_GREEN = "blue-green"
    ROLLING = "rolling"
    CANARY = "canary"
    RECREATE = "recreate"
    IN_PLACE = "in place"
    RESIZE = "resize"
    ADD_STANDBY = "add a standby"
    SWAP = "swap with the standby"
    REMOVE_STANDBY = "remove the standby"
    ROLLBACK = "rollback"
    BAD_CHECK = "bad: fails a check"
    BAD_IMPORT = "bad: fails to import"
    BAD_BAKE = "bad: fails the bake"
    BAD_CANARY = "bad: fails the canary"


class Fault(StrEnum):
    NONE = "none"
    KILL = "kill -9"
    CTRL_C = "Ctrl-C"
    FAILSAFE = "kill -9 with a failsafe"
    API_RESTART = "API server restarted"
    NEW_WORKER_DELETED = "new worker deleted"
    WORKER_EVICTED = "worker evicted"
    WORKER_DELETED = "worker deleted"


class Moment(StrEnum):
    """When a fault strikes."""

    REST = "at rest"
    CREATE = "as objects are created"
    START = "as Ray starts"
    GATE = "in the gate"
    CANARY = "in a canary's step"
    ROLLING = "in a rolling step"
    SWITCH = "at the switch"
    BAKE = "in the bake"
    DRAIN = "in the drain"
    DELETE = "as objects are deleted"


FAIL_THE_GATE = (Kind.BAD_CHECK, Kind.BAD_IMPORT)
FAIL_UNDER_TRAFFIC = (Kind.BAD_BAKE, Kind.BAD_CANARY)
BAD = (*FAIL_THE_GATE, *FAIL_UNDER_TRAFFIC)

# A hand's updates stay together. Each finds and leaves one worker and no standby, which keeps the others quick.
_STANDBY = (Kind.ADD_STANDBY, Kind.SWAP, Kind.SWAP, Kind.SWAP, Kind.REMOVE_STANDBY)
_HANDS: tuple[tuple[Kind, ...], ...] = (
    *[(Kind.BLUE_GREEN,)] * 7,
    *[(Kind.CANARY,)] * 3,
    *[(Kind.RESIZE, Kind.ROLLING, Kind.RESIZE)] * 2,
    (Kind.RECREATE,),
    *[(Kind.IN_PLACE,)] * 11,
    (Kind.RESIZE, Kind.IN_PLACE, Kind.RESIZE),
    *[_STANDBY] * 2,
    (Kind.BLUE_GREEN, Kind.ROLLBACK),
    (Kind.IN_PLACE, Kind.ROLLBACK),
    *[(Kind.BAD_CHECK,)] * 2,
    (Kind.BAD_IMPORT,),
    (Kind.BAD_BAKE,),
    (Kind.BAD_CANARY,),
)
# Each with whether the earlier config is put back after it. Kills fit the most updates, and so are placed last.
_FAULTS = (
    (Fault.WORKER_EVICTED, False),
    (Fault.WORKER_DELETED, False),
    *[(Fault.API_RESTART, False)] * 2,
    (Fault.NEW_WORKER_DELETED, False),
    *[(Fault.FAILSAFE, False)] * 2,
    *[(Fault.CTRL_C, False), (Fault.CTRL_C, True)],
    *[(Fault.KILL, False), (Fault.KILL, True)] * 2,
)

_EARLY = (Moment.CREATE, Moment.START)
_LATE = (Moment.SWITCH, Moment.BAKE, Moment.DRAIN, Moment.DELETE)
_AT_REST: dict[Kind, tuple[Moment, ...]] = {Kind.IN_PLACE: (Moment.REST,), Kind.RESIZE: (Moment.REST,)}
_AS_RAY_STARTS: dict[Kind, tuple[Moment, ...]] = {Kind.BLUE_GREEN: (Moment.START,), Kind.CANARY: (Moment.START,)}
MOMENTS: dict[Fault, dict[Kind, tuple[Moment, ...]]] = {
    Fault.KILL: {
        Kind.BLUE_GREEN: (*_EARLY, Moment.GATE, *_LATE),
        Kind.CANARY: (Moment.CANARY,),
        Kind.ROLLING: (Moment.ROLLING,),
        **dict.fromkeys(FAIL_THE_GATE, _EARLY),
    },
    Fault.CTRL_C: {Kind.BLUE_GREEN: (Moment.START, Moment.BAKE), Kind.CANARY: (Moment.CANARY,)},
    Fault.FAILSAFE: {
        Kind.BLUE_GREEN: (Moment.START, Moment.BAKE, Moment.DRAIN),
        Kind.CANARY: (Moment.CANARY,),
        Kind.ROLLING: (Moment.ROLLING,),
    },
    Fault.API_RESTART: _AS_RAY_STARTS,
    Fault.NEW_WORKER_DELETED: _AS_RAY_STARTS,
    Fault.WORKER_EVICTED: _AT_REST,
    Fault.WORKER_DELETED: _AT_REST,
}
"""The updates that each fault may strike, and when. The manual promises that none of these loses a request."""


@dataclass(frozen=True)
class Release:
    name: str
    """The first word of its answers."""
    build: int
    """Tells its code from that of others. A change in place keeps it."""


@dataclass(frozen=True)
class Service:
    main: Release = Release("v0", 0)
    standby: Release | None = None
    workers: int = 1


@dataclass(frozen=True)
class Card:
    kind: Kind
    fault: Fault = Fault.NONE
    moment: Moment | None = None
    reverts: bool = False
    """After the fault, the earlier config is put back. Otherwise the same one is tried again."""

    def __str__(self) -> str:
        fault = f", {self.fault} {self.moment}" if self.moment else ""
        return f"{self.kind}{fault}{', reverted' * self.reverts}"


@dataclass(frozen=True)
class Step:
    number: int
    card: Card
    before: Service
    wanted: Service

    @property
    def is_undone(self) -> bool:
        return self.card.reverts or self.card.kind in BAD

    @property
    def after(self) -> Service:
        return self.before if self.is_undone else self.wanted


def steps(seed: int, count: int, first: int = 1) -> list[Step]:
    """Those from `first` to `count`. A rollback never comes first, since it needs the update before it."""
    random = Random(seed)
    cards = itertools.chain.from_iterable(_deck(random) for _ in itertools.count())
    found = list(itertools.islice(_played(cards), count))
    return found[first - 1 - (found[first - 1].card.kind == Kind.ROLLBACK) :]


def _deck(random: Random) -> list[Card]:
    cards = [Card(kind) for hand in random.sample(_HANDS, len(_HANDS)) for kind in hand]
    # What a rollback goes back to is certain only if the update before it ran undisturbed.
    free = [index for index in range(len(cards)) if Card(Kind.ROLLBACK) not in cards[index + 1 : index + 2]]
    for fault, reverts in _FAULTS:
        index = random.choice([index for index in free if cards[index].kind in MOMENTS[fault]])
        free.remove(index)
        kind = cards[index].kind
        cards[index] = Card(kind, fault, random.choice(MOMENTS[fault][kind]), reverts)
    return cards


def _played(cards: Iterator[Card]) -> Iterator[Step]:
    earlier = now = Service()
    for number, card in enumerate(cards, 1):
        step = Step(number, card, now, _wanted(card.kind, number, now, earlier))
        earlier, now = now, step.after
        yield step


def _wanted(kind: Kind, number: int, now: Service, earlier: Service) -> Service:
    new = Release(f"{'bad' if kind in BAD else 'v'}{number}", number)
    match kind:
        case Kind.IN_PLACE:
            return replace(now, main=replace(new, build=now.main.build))
        case Kind.RESIZE:
            return replace(now, workers=2 if now.workers == 1 else 1)
        case Kind.ADD_STANDBY:
            return replace(now, standby=new)
        case Kind.SWAP:
            assert now.standby
            return replace(now, main=now.standby, standby=now.main)
        case Kind.REMOVE_STANDBY:
            return replace(now, standby=None)
        case Kind.ROLLBACK:
            return earlier
        case _:
            return replace(now, main=new)
