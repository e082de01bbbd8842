"""The rollout's clients, clock and display, over the fake world, with faults."""

import random
from dataclasses import dataclass, field
from types import SimpleNamespace

from rayservice.model.groups import HEAD_GROUP
from rayservice.pod import protocol
from rayservice.rollout.run import Run
from rayservice.state import names
from rayservice.state import observations as seen
from rayservice.state.errors import ClusterError, PodUnreachable
from rayservice.state.record import Record
from tests.unit.rollout.promise import Promise
from tests.unit.rollout.world import CPUS, RECORD, flaw_in, most_in, target_in

_LONGEST_RUN = 5000


class Killed(BaseException):
    """kill -9: nothing more runs."""


@dataclass(frozen=True)
class Faults:
    kill_at: int | None = None
    """The number of the write that the process does not live to make."""
    outage_at: int | None = None
    """The number of the write from which the API is out of reach for longer than the client's patience."""
    outage_calls: int = 1
    outage_after_write: bool = False
    """That write is made, and its answer never comes."""
    lost_answers: bool = False
    """Every write of the record is made twice."""
    drops: float = 0
    """The share of port-forwards that are dropped."""
    seed: int = 0


@dataclass
class Process:
    """One `pulumi up`: its way to the world, its clock and its display."""

    world: object
    promise: Promise
    faults: Faults = field(default_factory=Faults)
    on_sleep: object = None
    calls: int = 0
    failing_calls: int = 0
    writes: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    events: list = field(default_factory=list)

    def __post_init__(self):
        self._random, self._began = random.Random(self.faults.seed), self.world.now

    def new_run(self):
        return Run(FakeCluster(self), FakeRay(self), clock=self, progress=self)

    def call(self):
        self.calls += 1
        if self.failing_calls:
            self.failing_calls -= 1
            raise ClusterError("The Kubernetes API is out of reach")

    def write(self, what, change):
        self.call()
        self.step(what)
        fails = len(self.writes) - 1 == self.faults.outage_at
        if not fails or self.faults.outage_after_write:
            change()
            self.promise.check(self.world.reconcile())
        if fails:
            self.failing_calls = self.faults.outage_calls
            self.call()

    def step(self, what):
        if len(self.writes) == self.faults.kill_at:
            raise Killed
        self.writes.append(what)

    def forward(self):
        self.calls += 1
        if self._random.random() < self.faults.drops:
            raise PodUnreachable("the port-forward was dropped")

    def now(self):
        return self.world.now

    def sleep(self, seconds):
        assert self.world.now - self._began < _LONGEST_RUN, "the run never ends"
        self.world.advance(seconds)
        self.promise.check()
        if self.on_sleep:
            self.on_sleep(self)

    def show(self, text):
        self.shown = text

    def warn(self, text):
        self.warnings.append(text)

    def redact(self, text):
        return text


class FakeCluster:
    namespace, service = "ml", "shop"
    api = SimpleNamespace(server="the fake cluster")

    def __init__(self, process):
        self._process, self._world = process, process.world

    def _read(self):
        self._process.call()
        return self._world

    def record(self):
        return self._read().record()

    def objects(self):
        return [_live(item) for item in self._read().objects.values()]

    def find(self, kind, name):
        item = self._read().objects.get((kind, name))
        return item and _live(item)

    def serve_services(self):
        return [_live(item) for item in self._read().serve_services()]

    def groups(self):
        return [
            seen.LiveGroup(
                item.generation, item.labels[names.GROUP_LABEL], item.replicas, item.image, bounds=item.bounds
            )
            for item in self._read().deployments()
        ]

    def pods(self, selector):
        return [_pod(pod) for pod in self._read().pods.values() if pod.matches(selector)]

    def endpoints(self, service_name):
        if service_name.endswith("-trial"):
            world = self._read()
            known = world.behind(world.objects["Service", service_name]) if world.now >= world.behind_until else []
            return [seen.Endpoint(pod.name, True) for pod in known]
        return [seen.Endpoint(pod.name, True) for pod in self._read().pods.values() if service_name in pod.listed_in]

    def mount_failures(self):
        self._read()
        return {}

    def log_tail(self, pod, container):
        self._read()
        return "ImportError: no module named torch"

    def secret(self, name, key):
        item = self._read().objects.get(("Secret", name))
        return item and item.data.get(key)

    def update_record(self, change):
        if (before := self.record()) is None:
            raise ClusterError("The record has been deleted. Run `pulumi up --refresh`.")
        record = change(change(before)) if self._process.faults.lost_answers else change(before)
        stored = Record.model_validate_json(record.model_dump_json(by_alias=True))
        self._patch(f"record {record.phase}", RECORD, lambda item: item.data.update({names.RECORD_KEY: stored}))
        return record

    def select(self, service_name, selector):
        if ("Service", service_name) not in self._world.objects:
            raise ClusterError("The Service has been deleted. Run `pulumi up --refresh`.")
        self._set(f"select {service_name}", ("Service", service_name), selector=dict(selector), edited=False)

    def scale(self, generation, group, replicas):
        name = names.deployment_name(generation, group)
        self._set(f"scale {name} {replicas}", ("Deployment", name), replicas=replicas, bounds=None)

    def bound(self, generation, group, least, most, replicas):
        name, size = names.deployment_name(generation, group), {} if replicas is None else {"replicas": replicas}
        self._set(f"bound {name} {least}-{most}", ("Deployment", name), bounds=(least, most), **size)

    def run_scaler(self, generation, running):
        if (key := ("Deployment", names.scaler_name(generation))) in self._read().objects:
            self._set("scaler", key, replicas=int(running))

    def freeze(self, generation, group):
        self._set("freeze", ("Deployment", names.deployment_name(generation, group)))

    def set_budget(self, generation, min_available):
        self._set("budget", ("PodDisruptionBudget", generation), data={"minAvailable": min_available})

    def label_pod(self, pod, labels):
        self._process.write("label", lambda: self._world.pods[pod].labels.update(labels))

    def write_secret(self, name, key, value):
        self._patch("secret", ("Secret", name), lambda item: item.data.update({key: value}))

    def delete(self, item):
        self._process.write(f"delete {item.key}", lambda: self._world.objects.pop((item.kind, item.name), None))

    def emit(self, about, reason, message, warning):
        self._read()
        self._process.events.append(reason)

    def _set(self, what, key, **changes):
        self._patch(what, key, lambda item: vars(item).update(changes))

    def _patch(self, what, key, change):
        self._process.write(what, lambda: key in self._world.objects and change(self._world.objects[key]))


class FakeRay:
    def __init__(self, process):
        self._process, self._world = process, process.world

    def serve(self, head):
        self._process.forward()
        world, head = self._world, self._world.pods[head.name]
        if not head.config:
            return seen.Serve()
        nodes, flaw, target = world.nodes(head.generation), flaw_in(head.config), target_in(head.config, head.demand)
        running = min(target, CPUS * len(nodes)) if head.live == head.config else 0
        status, message = ("HEALTHY" if head.live == head.config and running == target else "UPDATING"), ""
        if head.live and head.live != head.config and world.now == head.config_at:
            # Serve has taken the config, and its control loop has yet to hand it to the deployments.
            flaw, target = None, target_in(head.live, head.demand)
            running = min(target, CPUS * len(nodes))
        if (flaw == "constructor" and target) or (flaw == "second" and target > CPUS):
            status, message = "DEPLOY_FAILED", "Traceback:\nValueError: no model"
            running = CPUS if flaw == "second" else running
        elif flaw == "sickens" and head.had_traffic and status == "HEALTHY":
            status, message = "UNHEALTHY", "Traceback:\nRuntimeError: the database is gone"
        states = ("RUNNING",) * running + ("STOPPING",) * (world.now < head.stopping_until)
        stand = seen.Deployment(
            "fruit", "Stand", status, message, target, target, states, {"CPU": 1}, most=most_in(head.config)
        )
        state = {"HEALTHY": "RUNNING", "UPDATING": "DEPLOYING"}.get(status, status)
        application = seen.Application("fruit", state, "", (stand,))
        if flaw == "import":
            application = seen.Application("fruit", "DEPLOY_FAILED", "ModuleNotFoundError: No module named 'fruit'")
        elif (
            head.live == head.config
            and running == target > 0
            and len(nodes) == sum(item.replicas for item in world.deployments(head.generation))
        ):
            world.proven.add(head.generation)
        return seen.Serve({"fruit": application}, tuple((pod.ip, "HEALTHY") for pod in nodes if pod.ready))

    def nodes(self, head):
        self._process.forward()
        return tuple(seen.RayNode(pod.ip, {"CPU": CPUS}) for pod in self._world.nodes(head.generation))

    def apply(self, head, config):
        self._process.forward()
        self._process.write("apply", lambda: self._world.apply(self._world.pods[head.name], config))

    def tell(self, pods, action, runtime=None):
        running = [self._world.pods[pod.name] for pod in pods if pod.running]
        if not running:
            return {}
        try:
            self._process.forward()
        except PodUnreachable:
            return {pod.name: None for pod in running}
        if action != protocol.REPORT and self._process.writes[-1:] != [action]:
            self._process.step(action)
        return {pod.name: self._act(pod, action) for pod in running}

    def check(self, pod, check):
        self._process.forward()
        if check.url:
            return self._world.load_balancer(self._world)
        flaw = flaw_in(self._world.head(pod.generation).live)
        return seen.Answer(200, "out of stock" if flaw == "answer" else "price")

    def _act(self, pod, action):
        now = self._world.now
        if action == protocol.OPEN and not pod.terminating:
            pod.closing = pod.finished = False
        pod.closing |= action in (protocol.CLOSE, protocol.HANG_UP)
        pod.finished |= action == protocol.FINISH
        pod.idle_clients &= action != protocol.HANG_UP
        in_flight = int(pod.in_flight_until > now)
        return seen.Report(
            in_flight=in_flight,
            quiet_for=0 if pod.busy_clients else max(0, now - pod.in_flight_until),
            answered=pod.answered,
            errors=pod.errors,
            oldest=("POST '/chat'",) * in_flight,
            oom_kills=int(pod.flaw == "memory"),
            unhealthy_for=pod.unhealthy_for if pod.group == HEAD_GROUP else {},
        )


def _live(item):
    fields = (item.kind, item.name, item.uid, item.generation, item.owner)
    return seen.LiveObject(*fields, selector=dict(item.selector), replicas=item.replicas)


_STUCK = {
    "image": seen.Container("ray", waiting_reason="ErrImagePull", waiting_message="manifest unknown"),
    "crash": seen.Container("ray", restarts=2, waiting_reason="CrashLoopBackOff", exit_reason="Error", exit_code=1),
}


def _pod(pod):
    scheduled = pod.flaw != "unschedulable"
    return seen.Pod(
        name=pod.name,
        labels=dict(pod.labels),
        ip=pod.ip if scheduled else "",
        scheduled=scheduled,
        ready=pod.ready,
        terminating=pod.terminating,
        scheduler_message="" if scheduled else "0/3 nodes are available: 3 Insufficient nvidia.com/gpu",
        containers=(_STUCK.get(pod.flaw) or seen.Container("ray", running=pod.running),) if scheduled else (),
    )
