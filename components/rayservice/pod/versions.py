"""The first version of Ray that has each feature. The deployer and the agent both decide by these."""

from __future__ import annotations

import re
from typing import Tuple

Version = Tuple[int, int]

OLDEST_SUPPORTED: Version = (2, 9)
WHY_NO_OLDER = "Serve's REST API, which deploys and watches each release, took its present form in 2.9"
WORKER_DRAIN: Version = (2, 20)
"""`ray drain-node` has Serve move a worker's replicas, and the raylet tells the node's id."""
OPTIONAL_LOG_MONITOR: Version = (2, 46)
"""The first that is known to take `--include-log-monitor`."""
TOKEN_AUTH: Version = (2, 52)
IPV6: Version = (2, 52)
ROCKSDB: Version = (2, 60)
SURGE: Version = (2, 60)


def parse_version(text: str) -> Version:
    major, minor = re.findall("[0-9]+", text)[:2]
    return int(major), int(minor)


def format_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def no_worker_drain(version: Version) -> str:
    return (
        f"Ray {format_version(version)} cannot move a worker's replicas before it stops, so an eviction, a scale-in or "
        f"a rolling update may cut requests. Upgrade to {format_version(WORKER_DRAIN)} or later"
    )
