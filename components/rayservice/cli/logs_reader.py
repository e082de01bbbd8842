"""Reads and prints the events of `rayservice logs`: from running pods, or those kept of a failed release."""

import argparse
import json
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from queue import Empty, Queue

from rayservice.clients.kube.archive import Archive
from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.logs import read_output
from rayservice.health.evidence import LogEvent
from rayservice.health.quoting import without_colours
from rayservice.model.errors import RayServiceError
from rayservice.model.text import printable
from rayservice.pod.redaction import Redactor
from rayservice.pod.roles import role_of
from rayservice.state import names
from rayservice.state.errors import ClusterError, Refused
from rayservice.state.observations import Pod

from .logs import LEVELS

_EXACT_FILTERS = ("application", "deployment", "replica", "pod")
_READ_AT_ONCE = 8
_BUFFERED = 1000
_LIST_PODS_EVERY = 2
_DENIED = (401, 403)


def show_live(cluster: KubeClient, arguments: argparse.Namespace) -> None:
    """Prints the output of the service's pods, merged by time."""
    reader = _Reader(cluster, arguments)
    pods = reader.pods()
    with ThreadPoolExecutor(_READ_AT_ONCE) as threads:
        events = [event for latest in threads.map(reader.latest, pods) for event in latest]
    events.sort(key=lambda event: _time_of(event.time))
    for event in events[max(0, len(events) - arguments.tail) :]:
        _show(event, arguments.json)
    if arguments.follow:
        _follow(reader, arguments.json)
    elif not pods:
        _note(f"{cluster.service} has no such pod. For a release that failed, use --failed.")
    elif not events:
        _note("no event matches. Pods that an earlier release of this package made log none; --all shows their output.")
    elif len(events) > arguments.tail:
        _note(f"these are the last {arguments.tail} events. --tail shows more.")


class _Reader:
    """Reads each pod's output from where it left off."""

    def __init__(self, cluster: KubeClient, arguments: argparse.Namespace) -> None:
        self._cluster, self._arguments = cluster, arguments
        self._last: dict[str, str] = {}
        self._generations: set[str] = set()
        self._secrets: list[str] = []
        self._redact = Redactor(())

    def pods(self) -> list[Pod]:
        cluster, wanted = self._cluster, self._arguments.generation
        pods = [pod for pod in cluster.pods({names.SERVICE_LABEL: cluster.service}) if pod.generation]
        if wanted:
            record = cluster.record()
            stored = record.model_dump(mode="json") if record else {}
            pods = [pod for pod in pods if wanted in (pod.generation, role_of(pod.generation, stored))]
        self._learn_secrets([pod for pod in pods if pod.generation not in self._generations])
        return [pod for pod in pods if pod.scheduled and self._arguments.pod in (None, pod.name)]

    def latest(self, pod: Pod) -> deque[LogEvent]:
        """Returns one more than `--tail`, to tell that there are more. A node that is down hides no other's logs."""
        events: deque[LogEvent] = deque(maxlen=self._arguments.tail + 1)
        try:
            events.extend(self.events(pod.name))
        except ClusterError as error:
            if isinstance(error, Refused) and error.status in _DENIED:
                raise
            _note(f"the logs of pod {pod.name} cannot be read: {error}")
        return events

    def events(self, pod: str, **query: str) -> Iterator[LogEvent]:
        arguments, last = self._arguments, self._last.get(pod, "")
        if last:  # Kubernetes takes whole seconds, so some lines come again.
            query["sinceTime"] = f"{_time_of(last):%FT%T}Z"
        elif arguments.since:
            query["sinceSeconds"] = str(math.ceil(arguments.since))
        for stamp, event in read_output(self._cluster, pod, **query):
            if stamp > last:
                self._last[pod] = stamp
                if (event.level or arguments.all) and _is_wanted(hidden := event.redacted(self._redact), arguments):
                    yield hidden

    def _learn_secrets(self, pods: list[Pod]) -> None:
        """Agents hide the secrets that they know. This adds the rest, for a reader who may read Secrets."""
        if pods:
            with suppress(Refused):
                self._secrets += Archive(self._cluster).secrets()
            self._secrets += self._cluster.referenced_secrets({ref for pod in pods for ref in pod.secret_refs})
            self._generations |= {pod.generation for pod in pods}
            self._redact = Redactor(self._secrets)


def show_failed(cluster: KubeClient, arguments: argparse.Namespace) -> None:
    """Prints what the rollout kept of the last release that failed."""
    archive = Archive(cluster)
    failed = [item for item in archive.history().attempts if item.failure]
    attempt = next((item for item in reversed(failed) if arguments.generation in (None, item.generation)), None)
    if not (attempt and attempt.failure):
        raise RayServiceError(f"the history of {cluster.service} has no {'such ' if failed else ''}failed release.")
    when = f", in an update that began at {datetime.fromtimestamp(attempt.began):%F %T}" if attempt.began else ""
    heading = f"{attempt.generation} failed while {attempt.failure.phase} ({attempt.failure.reason}){when}"
    evidence = archive.evidence(attempt.number)
    if evidence is None:
        raise RayServiceError(f"{heading}. Its run ended before it stored any logs, or later failures replaced them.")
    if not arguments.json:
        print(printable(f"{heading}:\n{evidence['error']}\n"))
    since = time.time() - arguments.since if arguments.since else 0
    events = [event for event in map(LogEvent.of, evidence["events"]) if _is_wanted(event, arguments)]
    events = [event for event in events if _time_of(event.time).timestamp() >= since]
    for event in events[max(0, len(events) - arguments.tail) :]:
        _show(event, arguments.json)
    if not evidence["events"]:
        _note("its pods gave no logs.")
    elif evidence["omitted"]:
        _note(f"{evidence['omitted']} earlier events were not kept.")


def _is_wanted(event: LogEvent, arguments: argparse.Namespace) -> bool:
    if any(getattr(arguments, key) not in (None, getattr(event, key)) for key in _EXACT_FILTERS):
        return False
    if arguments.level and event.level.lower() not in LEVELS[LEVELS.index(arguments.level) :]:
        return False
    return not arguments.grep or any(arguments.grep in text for text in (event.message, event.route, event.request))


def _time_of(stamp: str) -> datetime:
    """One that cannot be read comes before all others."""
    try:
        return datetime.fromisoformat(stamp).astimezone(UTC)
    except (ValueError, OverflowError):
        return datetime.fromtimestamp(0, UTC)


def _show(event: LogEvent, as_json: bool) -> None:
    """Indents a message's later lines, so that none can pass for an event of its own."""
    if as_json:
        print(json.dumps(event.as_document()), flush=True)
        return
    origin = "/".join(filter(None, (event.application, event.deployment, event.replica))) or event.source
    time = f"{_time_of(event.time).astimezone():%Y-%m-%d %H:%M:%S}"
    parts = (time, event.pod, origin, event.level, event.route and f"({event.route})", event.message)
    print(printable(without_colours(" ".join(filter(None, parts)))).replace("\n", "\n    "), flush=True)


def _note(text: str) -> None:
    print(printable(f"rayservice: {text}"), file=sys.stderr, flush=True)


def _follow(reader: _Reader, as_json: bool) -> None:
    """Keeps a stream open to each running pod, through restarts, updates and outages of the API server."""
    queue: Queue[LogEvent] = Queue(_BUFFERED)
    streams: dict[str, threading.Thread] = {}

    def stream(pod: str) -> None:
        with suppress(ClusterError):
            for event in reader.events(pod, follow="true"):
                queue.put(event)

    trouble = ""
    while True:
        streams = {pod: thread for pod, thread in streams.items() if thread.is_alive()}
        try:
            for pod in reader.pods():
                if pod.running and pod.name not in streams:
                    streams[pod.name] = threading.Thread(target=stream, args=(pod.name,), daemon=True)
                    streams[pod.name].start()
            trouble = ""
        except ClusterError as error:
            if str(error) != trouble:
                _note(f"{error}. Trying again.")
            trouble = str(error)
        end = time.monotonic() + _LIST_PODS_EVERY
        while (left := end - time.monotonic()) > 0:
            with suppress(Empty):
                _show(queue.get(timeout=left), as_json)
