"""What the soak prints: a line for each update, and Markdown tables at the end."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .growth import Sizes
from .promise import BY_BAD_RELEASE, IN_DOWNTIME, Verdict
from .sequence import Card, Fault, Kind, Step


@dataclass
class Report:
    done: list[Card] = field(default_factory=list)
    sent: int = 0
    lost: int = 0
    out_of_turn: int = 0
    exempt: Counter[str] = field(default_factory=Counter)
    sizes: list[Sizes] = field(default_factory=list)

    def count(self, verdict: Verdict) -> None:
        self.sent += verdict.sent
        self.lost += len(verdict.lost)
        self.out_of_turn += len(verdict.out_of_turn)
        self.exempt += verdict.exempt

    def __str__(self) -> str:
        kinds, faults = Counter(card.kind for card in self.done), Counter(card.fault for card in self.done)
        requests = [
            ("Sent", self.sent),
            ("Lost", self.lost),
            ("Answered by the wrong release", self.out_of_turn),
            *((f"Exempt: {why}", self.exempt[why]) for why in (IN_DOWNTIME, BY_BAD_RELEASE)),
        ]
        figures = dict.fromkeys(figure for sizes in self.sizes for figure in sizes)
        series = {figure: [sizes.get(figure, 0) for sizes in self.sizes] for figure in figures}
        tables = [
            _table(("Update", "Count"), [*((kind, kinds[kind]) for kind in Kind), ("all", len(self.done))]),
            _table(("Fault", "Count"), ((fault, faults[fault]) for fault in Fault)),
            _table(("Requests", "Count"), requests),
            _table(
                ("At rest", "First", "Largest", "Last"),
                ((figure, seen[0], max(seen), seen[-1]) for figure, seen in series.items()),
            ),
        ]
        return "\n\n".join(tables)


def line(step: Step, seconds: float, verdict: Verdict) -> str:
    exempt = f", {verdict.exempt.total()} exempt" if verdict.exempt else ""
    counts = f"{verdict.sent:5} sent, {len(verdict.lost)} lost{exempt}"
    return f"{step.number:3}  {step.card!s:<64} {seconds:4.0f} s {counts}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str | int]]) -> str:
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in (header, *rows)]
    first, *rest = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(header) + "|", *rest])
