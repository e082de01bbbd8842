"""The rollout's clients, over the fake world."""

from concurrent.futures import Future
from decimal import Decimal
from functools import lru_cache

from rayservice.model.groups import HEAD_GROUP
from rayservice.pod import protocol
from rayservice.state import names
from rayservice.state import observations as seen
from rayservice.state.errors import Conflict, ForwardFailed, PodUnreachable, StaleTerm
from rayservice.state.generation import Generation
from rayservice.state.live import Live
from rayservice.state.record import Record
from tests.unit.rollout import splits
from tests.unit.rollout.world import CPUS, RECORD, flaw_in, max_replicas_in, target_in

_RECENT = seen.Window(60, {"all routes": {protocol.REQUESTS: 600}}, {})


class FakeCluster:
    namespace, service, server, outage_seconds = "ml", "shop", "the fake cluster", 0

    def __init__(self, process):
        self._process, self._world = process, process.world

    def _read(self):
        self._process.call()
        return self._world

    def record(self):
        return self._read().record()

    def versioned_record(self):
        record = self.record()
        return record, record and str(self._world.objects[RECORD].version)

    def live(self):
        return Live(self.objects(), self.groups(), self.pods({names.SERVICE_LABEL: self.service}))

    def objects(self):
        return [_live(item) for item in self._read().objects.values()]

    def find(self, kind, name):
        item = self._read().objects.get((kind, name))
        return item and _live(item)

    def services(self):
        return [_live(item) for item in self._read().services()]

    def serve_services(self):
        return [_live(item) for item in self._read().serve_services()]

    def groups(self):
        return [
            seen.LiveGroup(
                item.generation,
                item.labels[names.GROUP_LABEL],
                item.replicas,
                item.image,
                requests={"cpu": Decimal(CPUS)},
                bounds=item.bounds,
                labels=dict(item.labels),
                pulling={"containers": [{"image": item.image}]},
            )
            for item in self._read().deployments()
        ]

    def pods(self, selector):
        if names.PULLER_LABEL in selector:
            return [_pod(pod) for pod in self._read().pulling_pods() if pod.matches(selector)]
        return [_pod(pod) for pod in self._read().pods.values() if pod.matches(selector)]

    def pods_and_evictions(self, selector):
        return self.pods(selector), []

    def failed_pulls(self):
        self._read()
        return {}

    def endpoints(self, service_name):
        if service_name.endswith(("-trial", "-standby-svc")):
            world = self._read()
            trial = world.objects.get(("Service", service_name))
            known = world.behind(trial) if trial and world.now >= world.behind_until else []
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

    def write_record(self, record, version, notes):
        stored = Record.model_validate_json(record.model_dump_json(by_alias=True))
        item = seen.LiveObject(*RECORD, version=version)
        self._world.backups.append(stored)
        is_acquiring = not self._process.run.writer.lease.is_held
        data = {names.RECORD_KEY: stored, **notes}
        self._write(f"record {record.phase}", item, lambda found: found.data.update(data), needs_lease=not is_acquiring)

    def select(self, service, selector):
        self._set(f"select {service.name}", service, selector=dict(selector), edited=False)

    def scale(self, deployment, replicas, bounds):
        def scale(found):
            self._process.promise.check_scale(found, replicas)
            found.replicas, found.bounds = replicas, bounds

        self._write(f"scale {deployment.name} {replicas}", deployment, scale)

    def pause(self, deployment):
        self._set("pause", deployment)

    def set_budget(self, budget, min_available):
        self._set("budget", budget, data={"minAvailable": min_available})

    def label(self, item, labels):
        self._write("label", item, lambda pod: pod.labels.update(labels))

    def create(self, manifest):
        self._process.call()
        if ("Deployment", manifest["metadata"]["name"]) in self._world.objects:
            raise Conflict("it already exists")
        self._process.write("create puller", lambda: self._world.add_puller(manifest))

    def write_secret(self, secret, data):
        self._write("secret", secret, lambda found: found.data.update(data))

    def delete(self, item):
        def delete(found):
            if found not in self._world.pullers():
                self._process.promise.check_stop(found.generation)
            del self._world.objects[item.kind, item.name]

        self._write(f"delete {item.key}", item, delete)

    def stamp(self, item, runner):
        self._process.call()
        if found := self._find(item):
            found.version = self._world.serial()

    def emit(self, about, reason, message, warning):
        self._read()
        self._process.events.append(reason)

    def _find(self, item):
        return (
            self._world.pods.get(item.name) if item.kind == "Pod" else self._world.objects.get((item.kind, item.name))
        )

    def _set(self, what, item, **changes):
        self._write(what, item, lambda found: vars(found).update(changes))

    def _write(self, what, item, change, needs_lease=True):
        self._process.call()
        if (found := self._find(item)) is None:
            return
        if is_stale(item, found):
            raise Conflict("the object has been modified")
        if needs_lease:
            self._process.check_lease(what)

        def write():
            change(found)
            found.version = self._world.serial()

        self._process.write(what, write, conditional=True)


class FakeRay:
    def __init__(self, process):
        self._process, self._world = process, process.world

    def serve(self, head):
        world, head = self._world, self._reach(head)
        if head.dashboard_is_silent:
            raise PodUnreachable("no answer came in time")
        if not head.config and head.shutting_down and world.now < head.shutting_down[1]:
            return seen.Serve({"fruit": seen.Application("fruit", "DELETING")})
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
        elif flaw == "unhealthy" and head.had_traffic and status == "HEALTHY":
            status, message = "UNHEALTHY", "Traceback:\nRuntimeError: the database is gone"
        states = ("RUNNING",) * running + ("STOPPING",) * (world.now < head.stopping_until)
        stand = seen.Deployment(
            "fruit",
            "Stand",
            status,
            message,
            target,
            target,
            states,
            {"CPU": 1},
            max_replicas=max_replicas_in(head.config),
            replica_ids=frozenset({head.name}),
        )
        state = {"HEALTHY": "RUNNING", "UPDATING": "DEPLOYING"}.get(status, status)
        application = seen.Application("fruit", state, "", (stand,), head.configs_taken)
        if flaw == "import":
            message = "ModuleNotFoundError: No module named 'fruit'"
            application = seen.Application("fruit", "DEPLOY_FAILED", message, (), head.configs_taken)
        elif (
            head.live == head.config
            and running == target > 0
            and len(nodes) == sum(item.replicas for item in world.deployments(head.generation))
        ):
            world.proven.add(head.generation)
        return seen.Serve({"fruit": application}, tuple((pod.ip, "HEALTHY") for pod in nodes if pod.ready))

    def nodes(self, head):
        return tuple(seen.RayNode(pod.ip, {"CPU": CPUS}) for pod in self._world.nodes(self._reach(head).generation))

    def apply(self, head, config, term):
        head = self._reach(head)
        if not admit(head, term):
            raise StaleTerm(head.term)
        self._process.check_lease("apply")
        if head.live and not config["applications"]:
            self._process.promise.check_stop(head.generation)
            self._process.promise.check_drained(head.generation)
        self._process.write("apply", lambda: self._world.apply(head, config))

    def tell(self, pods, action, details=None, term=None):
        reports = dict.fromkeys(pod.name for pod in pods if pod.running)
        try:
            if reports:
                self._process.forward()
        except PodUnreachable:
            return reports
        reached = [self._world.pods[name] for name in reports if name in self._world.pods]
        obeying = [pod for pod in reached if admit(pod, term) and action != protocol.REPORT]
        if obeying:
            self._process.check_lease(action)
            if action == protocol.FINISH:
                self._process.promise.check_stop(obeying[0].generation)
            if self._process.writes[-1:] != [action]:
                self._process.step(action)
        actions = {pod.name: action if pod in obeying else protocol.REPORT for pod in reached}
        return reports | {pod.name: self._act(pod, actions[pod.name], details) for pod in reached}

    def check(self, pod, check):
        if check.url:
            return self._world.load_balancer(self._world)
        head = self._world.head(self._reach(pod).generation)
        if head is None:
            raise PodUnreachable("the connection ended before the answer did")
        is_wrong = flaw_in(head.live) == "answer" or self._world.answers_wrongly(pod)
        return seen.Answer(200, "out of stock" if is_wrong else "price")

    def query(self, pod, url, expression, headers):
        self._reach(pod)
        self._world.queries.append(expression)
        readings = self._world.readings
        return readings.pop(0) if readings[1:] else readings[0]

    def logs(self, generation, seconds):
        future = Future()
        future.set_result([])
        return future

    def _reach(self, pod):
        self._process.forward()
        if pod.name not in self._world.pods:
            raise ForwardFailed("the port-forward was refused with HTTP 404")
        return self._world.pods[pod.name]

    def _act(self, pod, action, details):
        now = self._world.now
        if action == protocol.OPEN and not pod.terminating:
            pod.closing = pod.finished = False
        if action in (protocol.OPEN, protocol.FORWARD):
            pod.forwarding = self._world.can_forward and bool((details or {}).get("forward"))
        if action == protocol.SPLIT:
            pod.step = details["split"] and {**details["split"], "until": now + details["seconds"]}
        pod.closing |= action in (protocol.CLOSE, protocol.HANG_UP)
        pod.finished |= action == protocol.FINISH
        pod.idle_clients &= action != protocol.HANG_UP
        in_flight, head = int(pod.in_flight_until > now), self._world.head(pod.generation)
        reloads_at = self._world.haproxy_reloads_at
        return seen.Report(
            in_flight=in_flight,
            quiet_for=0 if pod.busy_clients else max(0, now - pod.in_flight_until),
            answered=pod.answered,
            errors=pod.errors,
            oldest=("POST '/chat'",) * in_flight,
            oom_kills=int(pod.flaw == "memory"),
            unhealthy_for=pod.unhealthy_for if pod.group == HEAD_GROUP else {},
            replicas={"fruit": {"Stand": target_in(pod.live, pod.demand)}} if pod.live else None,
            term=pod.term,
            recent=_RECENT if self._world.keeps_baseline else None,
            unseen=self._world.unseen_ports,
            routes_to=reloads_at and frozenset([head.name] if head and now >= reloads_at else []),
            forwarding=pod.forwarding,
            ray=self._world.ray,
            lacks_auth=self._world.ray < (2, 52),
            **splits.reported(self._world, pod, head and flaw_in(head.live)),
        )


def is_stale(item, found):
    """As in Kubernetes, an empty version is no precondition."""
    return item.version not in ("", str(found.version))


def admit(pod, term):
    pod.term = max(pod.term, term or 0)
    return term in (None, pod.term)


_entry = lru_cache(Generation.model_validate_json)


def _live(item):
    entry = item.data.get(names.ENTRY_KEY)
    return seen.LiveObject(
        *(item.kind, item.name, item.uid, item.generation, item.owner),
        selector=dict(item.selector),
        replicas=item.replicas,
        version=str(item.version),
        is_serve_service=names.ROLE_LABEL in item.labels,
        entry=entry and _entry(entry),
        service=item.labels[names.SERVICE_LABEL],
    )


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
        version=str(pod.version),
        node=f"node-of-{pod.name}" if scheduled else "",
        scheduler_message="" if scheduled else "0/3 nodes are available: 3 Insufficient nvidia.com/gpu",
        containers=(_STUCK.get(pod.flaw) or seen.Container("ray", running=pod.running),) if scheduled else (),
    )
