"""When a namespace's pods and selectors changed, as a watch on the API server sees it. One stopwatch for both sides."""

import json
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from rayservice.model.fields import Document
from rayservice.state import names

from . import cpu

_TIMEOUT = 120


@dataclass
class Moments:
    """Of one generation. Each mapping has the first time that it held, by pod."""

    created: dict[str, float] = field(default_factory=dict)
    ready: dict[str, float] = field(default_factory=dict)
    gone: dict[str, float] = field(default_factory=dict)
    selected: float = 0
    """When the serve Service last turned to it."""
    machines_cpu: float = 0
    pods_cpu: float = 0
    """The CPU seconds that the machine, and this generation's pods, had used by then."""
    uids: set[str] = field(default_factory=set)
    head_address: str = ""

    @property
    def is_gone(self) -> bool:
        return self.gone.keys() == self.created.keys()


class Timeline:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._generations: dict[str, Moments] = defaultdict(Moments)
        self._selected = self._broken = ""
        self._changed = threading.Condition()
        self._watches: list[subprocess.Popen[str]] = []

    def __enter__(self) -> Self:
        for kind, note in (("pods", self._note_pod), ("services", self._note_service)):
            url = f"/api/v1/namespaces/{self._namespace}/{kind}?watch=true&resourceVersion=0&timeoutSeconds=86400"
            self._watches.append(subprocess.Popen(["kubectl", "get", "--raw", url], stdout=subprocess.PIPE, text=True))
            threading.Thread(target=self._read, args=(self._watches[-1], note), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for watch in self._watches:
            watch.terminate()
            watch.wait()

    def wait(self, generation: str, condition: Callable[[Moments], bool], what: str) -> Moments:
        with self._changed:
            moments = self._generations[generation]
            if not self._changed.wait_for(lambda: self._broken or condition(moments), _TIMEOUT):
                raise TimeoutError(f"gave up waiting for {generation} to be {what}")
            if self._broken:
                raise RuntimeError(f"the watch on the API server has failed: {self._broken}")
            return moments

    def selected_after(self, generation: str, began: float) -> Moments:
        return self.wait(generation, lambda moments: moments.selected > began, "selected")

    def _read(self, watch: subprocess.Popen[str], note: Callable[[str, Document, float], None]) -> None:
        for line in watch.stdout or ():
            now, event = time.time(), json.loads(line)
            with self._changed:
                if event["type"] == "ERROR":
                    self._broken = event["object"]["message"]
                else:
                    note(event["type"], event["object"], now)
                self._changed.notify_all()

    def _note_pod(self, change: str, pod: Document, now: float) -> None:
        name, moments = pod["metadata"]["name"], self._generations[pod["metadata"]["labels"][names.GENERATION_LABEL]]
        moments.created.setdefault(name, now)
        moments.uids.add(pod["metadata"]["uid"])
        if pod["metadata"]["labels"].get(names.NODE_TYPE_LABEL) == "head":
            moments.head_address = pod["status"].get("podIP", "")
        if any((item["type"], item["status"]) == ("Ready", "True") for item in pod["status"].get("conditions", ())):
            moments.ready.setdefault(name, now)
        if change == "DELETED":
            moments.gone.setdefault(name, now)

    def _note_service(self, _change: str, service: Document, now: float) -> None:
        generation = service["spec"].get("selector", {}).get(names.GENERATION_LABEL)
        if service["metadata"]["name"].endswith("-serve-svc") and generation and generation != self._selected:
            moments, self._selected = self._generations[generation], generation
            moments.selected, moments.machines_cpu = now, cpu.of_machine()
            moments.pods_cpu = sum(map(cpu.of_pod, moments.uids))
