"""A model of Kubernetes, Ray and the service's clients. It moves only when it is told that time has passed."""

import json
from dataclasses import dataclass, field
from functools import lru_cache

from rayservice.model.groups import HEAD_GROUP
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state.record import Record
from tests.unit.rollout import splits
from tests.unit.rollout.archive import FakeArchive
from tests.unit.rollout.configs import POD_FLAWS

RECORD = ("ConfigMap", "shop-rayservice")
CPUS = 2
_parse = lru_cache(json.loads)
_START = 1
"""The seconds that a pod takes to run, and Serve to act on a config."""


@dataclass
class Object:
    kind: str
    name: str
    uid: str
    labels: dict
    owner: str | None
    selector: dict = field(default_factory=dict)
    edited: bool = False
    """The selector is one that a person wrote."""
    data: dict = field(default_factory=dict)
    replicas: int = 0
    image: str = ""
    bounds: tuple | None = None
    version: int = 0

    @property
    def generation(self):
        return self.labels.get(names.GENERATION_LABEL)


@dataclass
class SimulatedPod:
    name: str
    ip: str
    labels: dict
    image: str
    born: float
    running: bool = False
    ready: bool = False
    terminating: bool = False
    closing: bool = False
    finished: bool = False
    forwarding: bool = False
    step: dict | None = None
    version: int = 0
    term: int = 0
    # Its clients
    listed_in: frozenset = frozenset()
    last_listed: float = 0
    busy_clients: bool = False
    idle_clients: bool = False
    in_flight_until: float = 0
    answered: int = 0
    errors: int = 0
    # Serve, on a head
    config: dict | None = None
    config_at: float = 0
    configs_taken: int = 0
    dashboard_is_silent: bool = False
    live: dict | None = None
    """The config that the replicas run."""
    stopping_until: float = 0
    """When the replicas that a smaller config has no use for will have finished their requests."""
    shutting_down: tuple | None = None
    """The config whose replicas are shutting down, and when they will have."""
    demand: int = 0
    """The replicas that Serve's autoscaler asks for."""
    had_traffic: bool = False
    unhealthy_for: dict = field(default_factory=dict)

    @property
    def generation(self):
        return self.labels[names.GENERATION_LABEL]

    @property
    def group(self):
        return self.labels[names.GROUP_LABEL]

    @property
    def flaw(self):
        flaw = self.image.partition("/")[0]
        return flaw if flaw in POD_FLAWS else None

    def matches(self, selector):
        return bool(selector) and selector.items() <= self.labels.items()


def deployment_in(config):
    return config["applications"][0]["deployments"][0]


def flaw_in(config):
    return deployment_in(config)["user_config"]["flaw"] if config else None


def max_replicas_in(config):
    return deployment_in(config).get("autoscaling_config", {}).get("max_replicas", 0)


def target_in(config, demand=0):
    deployment = deployment_in(config)
    full = deployment.get("num_replicas") or max(
        deployment["autoscaling_config"]["min_replicas"], min(demand, max_replicas_in(config))
    )
    return full and max(1, int(full * config.get("target_capacity", 100) / 100 + 0.5))


class World:
    def __init__(self, request_seconds=0, endpoints_lag=True):
        self.now = 1_000_000.0
        self.request_seconds, self.endpoints_lag = request_seconds, endpoints_lag
        self.objects, self.pods = {}, {}
        self.proven = set()
        """The generations that the deployer has seen ready: every node joined, and a replica running."""
        self.min_workers = {}
        """The fewest workers that any plan has asked of each generation."""
        self.backups = []
        """Each record that was ever written."""
        self.was_recreating = False
        """No run has succeeded since one with `strategy: recreate` began."""
        self.behind_until = 0
        """Until then, the endpoints controller does not know that new pods are Ready."""
        self.load_balancer = None
        """Gives the answer to a check with a url."""
        self.wrong_pods = ()
        """The names of those that fail a check."""
        self.can_forward = self.can_split = self.keeps_baseline = True
        self.requests_per_tick, self.errors_per_answer = 10, 0.5
        self.readings, self.queries = [], []
        """What Prometheus will answer, of which the last stays, and what it was asked."""
        self.shutdown_seconds = 0
        self.pull_seconds, self.puller_image = _START, "good"
        self.unseen_ports = ()
        self.haproxy_reloads_at = None
        """With HAProxy, the time from which it has the replicas."""
        self.ray = (2, 61)
        self.archive = FakeArchive()
        self.failsafes = {}
        """Each one's image, by its name."""
        self._serial = 0

    # Looking

    def record(self):
        item = self.objects.get(RECORD)
        return item and item.data.get(names.RECORD_KEY, Record())

    def generations(self):
        return {item.generation for item in self.objects.values()} - {None}

    def deployments(self, generation=None):
        found = [
            item for item in self.objects.values() if item.kind == "Deployment" and names.GROUP_LABEL in item.labels
        ]
        return [item for item in found if generation in (None, item.generation)]

    def services(self):
        return [item for item in self.objects.values() if item.kind == "Service"]

    def serve_services(self):
        return [item for item in self.objects.values() if names.ROLE_LABEL in item.labels]

    def pods_of(self, generation):
        return [pod for pod in self.pods.values() if pod.generation == generation]

    def pullers(self):
        return [item for item in self.objects.values() if "pulled_at" in item.data]

    def pulling_pods(self):
        """Of an image's flaws, they meet only that it cannot be pulled."""
        found = []
        for item in self.pullers():
            image = item.image if item.image.startswith("image/") else self.puller_image
            running = image == "good" and self.now >= item.data["pulled_at"]
            found += (
                SimulatedPod(f"{item.name}-{n}", "", item.selector, image, 0, running) for n in range(item.replicas)
            )
        return found

    def head(self, generation):
        return next((pod for pod in self.nodes(generation) if pod.group == HEAD_GROUP), None)

    def nodes(self, generation):
        return [pod for pod in self.pods_of(generation) if pod.running and not pod.terminating]

    def behind(self, service):
        return [
            pod for pod in self.pods.values() if pod.ready and not pod.terminating and pod.matches(service.selector)
        ]

    def serving(self):
        """The generations that new connections reach."""
        return {pod.generation for service in self.serve_services() for pod in self.behind(service)}

    def answers_wrongly(self, pod):
        return pod.name in self.wrong_pods

    def has_clients(self, pod):
        return pod.busy_clients or pod.idle_clients or pod.in_flight_until > self.now

    def runtime(self, generation):
        secret = self.objects.get(("Secret", generation))
        return _parse(secret.data[protocol.RUNTIME]) if secret else {"serve": None}

    # Changing

    def serial(self):
        self._serial += 1
        return self._serial

    def add_puller(self, manifest):
        metadata, spec = manifest["metadata"], manifest["spec"]
        item = Object("Deployment", metadata["name"], f"uid-{self.serial()}", metadata["labels"], None)
        item.selector, item.replicas = spec["selector"]["matchLabels"], spec["replicas"]
        item.image = spec["template"]["spec"]["containers"][0]["image"]
        item.data = {"pulled_at": self.now + self.pull_seconds, "owner": metadata["ownerReferences"][0]["name"]}
        self.objects["Deployment", item.name] = item

    def lose_head(self, generation):
        """The pod is gone at once, and the proxies on the workers fail with it."""
        if head := self.head(generation):
            del self.pods[head.name]
            self._run_serve(generation)
            self.reconcile()

    def apply(self, head, config):
        head.configs_taken += 1
        if not config["applications"]:
            head.shutting_down = head.live and (head.live, self.now + self.shutdown_seconds)
            head.config = head.live = None
        elif config != head.config:
            head.config, head.config_at = config, self.now

    def reconcile(self):
        """What Kubernetes' controllers do at once. Returns the pods that it has told to stop."""
        for item in self.pullers():
            if ("Secret", item.data["owner"]) not in self.objects:
                del self.objects["Deployment", item.name]
        wanted = {(item.generation, item.labels[names.GROUP_LABEL]): item for item in self.deployments()}
        groups = {key: [] for key in wanted}
        for pod in self.pods.values():
            if not pod.terminating:
                groups.setdefault((pod.generation, pod.group), []).append(pod)
        stopped = []
        for key, pods in groups.items():
            item = wanted.get(key)
            stopped += pods[item.replicas if item else 0 :]
            for _ in range(len(pods), item.replicas if item else 0):
                serial = self.serial()
                pod = SimulatedPod(f"{item.name}-{serial}", f"ip-{serial}", dict(item.labels), item.image, self.now)
                self.pods[pod.name] = pod
        for pod in stopped:
            pod.terminating = pod.closing = True
        for pod in self.pods.values():
            if gone := {name for name in pod.listed_in if ("Service", name) not in self.objects}:
                pod.listed_in, pod.last_listed = pod.listed_in - gone, self.now
        if not self.endpoints_lag:
            self._update_endpoints()
        return stopped

    def advance(self, seconds):
        self.now += seconds
        for pod in list(self.pods.values()):
            self._send_requests(pod)
            drained = not pod.listed_in and not pod.busy_clients and pod.in_flight_until <= self.now
            if pod.terminating and (pod.finished or drained):
                del self.pods[pod.name]
            elif pod.flaw in (None, "memory") and self.now >= pod.born + _START:
                pod.running = True
        for generation in {pod.generation for pod in self.pods.values()}:
            self._run_serve(generation)
        self._update_endpoints()

    def _send_requests(self, pod):
        if pod.listed_in:
            pod.busy_clients = pod.idle_clients = True
        elif pod.closing:
            pod.busy_clients = False
        if pod.busy_clients:
            self._answer(pod)
            for *_, targets in splits.in_force(self, pod):
                self._answer(targets[0])

    def _answer(self, pod):
        pod.in_flight_until = max(pod.in_flight_until, self.now + self.request_seconds)
        pod.answered += self.requests_per_tick
        if head := self.head(pod.generation):
            head.had_traffic = True
            if flaw_in(head.live) == "errors" and not pod.forwarding:
                before, after = (
                    int(self.errors_per_answer * n) for n in (pod.answered - self.requests_per_tick, pod.answered)
                )
                pod.errors += after - before

    def _run_serve(self, generation):
        head = self.head(generation)
        if head and not head.config and not head.finished and (last_good := self.runtime(generation)["serve"]):
            self.apply(head, last_good)
        if head and head.config and self.now >= head.config_at + _START:
            flaw = flaw_in(head.config)
            if flaw != "import" and not (flaw == "constructor" and target_in(head.config)):
                if head.live and target_in(head.config) < target_in(head.live):
                    head.stopping_until = self.now + self.request_seconds
                head.live = head.config
        workers = [pod.name for pod in self.nodes(generation) if pod is not head]
        hosts = workers[: target_in(head.live, head.demand)] if head and head.live else []
        for pod in self.pods_of(generation):
            pod.ready = bool(head and head.config) if pod is head else pod.name in hosts

    def _update_endpoints(self):
        behind = {service.name: {pod.name for pod in self.behind(service)} for service in self.serve_services()}
        for pod in self.pods.values():
            listed_in = frozenset(name for name, pods in behind.items() if pod.name in pods)
            if listed_in or pod.listed_in:
                pod.last_listed = self.now
            pod.listed_in = listed_in
