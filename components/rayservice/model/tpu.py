"""A group's TPU slice, as GKE's node selectors describe it."""

import math
import re
from dataclasses import dataclass

from .groups import TPU, Group

TOPOLOGY_LABEL = "cloud.google.com/gke-tpu-topology"
_ACCELERATOR_LABEL = "cloud.google.com/gke-tpu-accelerator"
# Ray's name for each kind, and its cores per chip.
_KINDS = {
    "tpu-v4-podslice": ("v4", 2),
    "tpu-v5-lite-device": ("v5litepod", 1),
    "tpu-v5-lite-podslice": ("v5litepod", 1),
    "tpu-v5p-slice": ("v5p", 2),
    "tpu-v6e-slice": ("v6e", 1),
    "tpu7x": ("v7x", 2),
}


@dataclass(frozen=True)
class Slice:
    chips_per_host: int
    topology: str
    accelerator: str

    @property
    def chips(self) -> int | None:
        """None if the topology is not given, or is not like 2x2x4."""
        is_valid = re.fullmatch(r"[0-9]{1,4}(x[0-9]{1,4})+", self.topology)
        return math.prod(map(int, self.topology.split("x"))) if is_valid else None

    @property
    def hosts(self) -> int | None:
        return self.chips and max(1, self.chips // self.chips_per_host)

    @property
    def head_resource(self) -> str | None:
        """The resource that Ray gives to host 0, by which an application reserves the whole slice."""
        if not self.chips or self.accelerator not in _KINDS:
            return None
        kind, cores = _KINDS[self.accelerator]
        return f"TPU-{kind}-{self.chips * cores}-head"


def slice_of(group: Group) -> Slice | None:
    """Returns None unless Ray's container has TPUs."""
    if not (chips := int(group.amounts().get(TPU, 0))):
        return None
    selector = group.pod()["spec"].get("nodeSelector") or {}
    return Slice(chips, str(selector.get(TOPOLOGY_LABEL, "")), str(selector.get(_ACCELERATOR_LABEL, "")))
