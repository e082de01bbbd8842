"""A model of Pulumi's engine: its state, and the order in which it takes the component's children."""

import base64
import json
import pickle
from dataclasses import dataclass
from functools import lru_cache

from rayservice.component.actions import generations_of
from rayservice.component.providers import RolloutProvider
from rayservice.manifests.generation import generation_objects
from rayservice.manifests.metadata import Placement
from rayservice.manifests.shared import shared_objects
from rayservice.model.errors import RayServiceError
from rayservice.planner.planner import make_plan
from rayservice.planner.review import review
from rayservice.rollout.converge import Request, converge
from rayservice.rollout.guard import finalize
from rayservice.state import names
from rayservice.state.plan import Plan
from tests.unit.rollout.configs import service_of
from tests.unit.rollout.failsafes import FakeLauncher
from tests.unit.rollout.process import Faults, Killed, Process
from tests.unit.rollout.promise import Promise
from tests.unit.rollout.world import Object, World

OWNER = "organization/rayservice/dev/shop"
NO_FAULTS = Faults()


@dataclass
class Outcome:
    process: Process
    error: str | None = None
    killed: bool = False

    @property
    def ok(self):
        return not self.error and not self.killed


class Stack:
    def __init__(self, world=None):
        self.world = world or World()
        self.state = {}
        """The uid and the generation of each object, by kind and name."""
        self.guards = []
        self.rollout = None
        """The properties of the last rollout that succeeded."""

    def copy(self):
        backups, self.world.backups = self.world.backups, []  # They never change, and are slow to copy.
        other = pickle.loads(pickle.dumps(self))
        self.world.backups, other.world.backups = backups, list(backups)
        return other

    def with_copied_state(self):
        """Returns another deployer's stack, in the same world."""
        other = Stack(self.world)
        other.state, other.guards, other.rollout = dict(self.state), list(self.guards), self.rollout
        return other

    def import_dropped_services(self, config):
        """Stands in for the user, who must delete a Service that neither the state nor the config has."""
        declared = {_key(item) for item in _shared(config).values()}
        dropped = {key: item for key, item in self.world.objects.items() if not item.generation and key not in declared}
        self.state |= {key: (item.uid, None) for key, item in dropped.items()}

    def process(self, faults=NO_FAULTS, suspending=False, **hooks):
        return Process(self.world, Promise(self.world, suspending), faults, **hooks)

    def preview(self, config, process=None):
        run = (process or self.process()).new_run()
        shared = [_key(item) for item in _shared(config).values()]
        return make_plan(run.cluster, run.ray, service_of(config), OWNER, shared, self.world.now)

    def up(self, config, faults=NO_FAULTS, *, continue_on_error=False, refresh=False, process=None):
        outcome = Outcome(process or self.process(faults, config.suspend or config.strategy == "recreate"))
        if refresh:
            self.state = {key: entry for key, entry in self.state.items() if key in self.world.objects}
        try:
            found = self.preview(config, outcome.process)
            declared = self._create(config, found, outcome.process)
            try:
                self._roll_out(config, found, declared, outcome.process)
            except RayServiceError as error:
                outcome.error = str(error)
            if outcome.ok or continue_on_error:
                self._delete(declared, [plan.generation for plan in found.plan.releases], outcome)
        except RayServiceError as error:
            outcome.error = outcome.error or str(error)
        except Killed:
            outcome.killed = True
        return outcome

    def kill_before(self, write, config, nth=0):
        """Runs `pulumi up` as far as a write whose description starts so."""
        writes = self.copy().up(config).process.writes
        at = [index for index, what in enumerate(writes) if what.startswith(write)][nth]
        assert self.up(config, Faults(kill_at=at)).killed

    def destroy(self):
        outcome = Outcome(self.process(suspending=True))
        self.rollout = None
        self._delete((), (), outcome)
        return outcome

    def _create(self, config, found, process):
        shared, generations = _shared(config), [plan.generation for plan in found.plan.releases]
        first = [shared["record"]]
        for release, generation in zip((config, config.standby), generations, strict=False):
            first += _generation(release, generation)
        last = [manifest for manifest in shared.values() if manifest["kind"] == "Service"]
        for manifest in first:
            self._declare(manifest, found, process)
        self.guards += [generation for generation in generations if generation not in self.guards]
        for manifest in last:
            self._declare(manifest, found, process)
        return [_key(manifest) for manifest in first + last]

    def _declare(self, manifest, found, process):
        key, objects = _key(manifest), self.world.objects
        if key in self.state:
            return
        process.call()
        if ("/".join(key) in found.existing) != (key in objects):
            assert process.on_call or process.on_write, f"{key} cannot be created, or imported"
            raise RayServiceError(f"Someone else has created or deleted {key} since the plan was made.")
        if key not in objects:
            process.write("create", lambda: objects.update({key: _object(manifest, f"uid-{self.world.serial()}")}))
            process.step("checkpoint")
        self.state[key] = (objects[key].uid, objects[key].generation)

    def _roll_out(self, config, found, declared, process):
        plan = json.dumps(found.plan.model_dump(mode="json", by_alias=True))
        props = {"plan": plan, "repairs": [item.text for item in found.drift]}
        if self.rollout is None or RolloutProvider().diff("", self.rollout, props).changes:
            uids = {"/".join(key): self.state[key][0] for key in declared}
            releases = review(None, service_of(config), found, config.pinned).releases
            before = generations_of(self.rollout or {})
            request = Request(Plan.model_validate_json(plan), uids, before, found.recovery, releases=releases)
            for release in found.plan.releases:
                asked = release.sizes.get("cpu", 0)
                self.world.min_workers[release.generation] = min(
                    asked, self.world.min_workers.get(release.generation, asked)
                )
            self.world.was_recreating |= found.plan.settings.strategy == "recreate"
            converge(process.new_run(), request, FakeLauncher(process))
            self.world.was_recreating = False
            process.step("checkpoint")
            self.rollout = props

    def _delete(self, declared, generations, outcome):
        """Backwards: the Services, each Guard, the objects of the generations that have none left, the record."""
        process = outcome.process
        gone = [key for key in self.state if key not in declared]
        for key in gone:
            if key[0] == "Service" and not self.state[key][1]:
                self._delete_object(key, process)
        for other in [name for name in self.guards if name not in generations]:
            try:
                finalize(process.new_run(), other)
            except RayServiceError as error:
                outcome.error = outcome.error or str(error)
            else:
                process.step("checkpoint")
                self.guards.remove(other)
        for key in reversed(gone):
            if key in self.state and self.state[key][1] not in self.guards:
                self._delete_object(key, process)

    def _delete_object(self, key, process):
        process.call()
        process.write("delete", lambda: self.world.objects.pop(key, None))
        process.step("checkpoint")
        del self.state[key]


def deployed(config, **world):
    """A stack whose service has been taking requests for a while."""
    stack = Stack(World(**world))
    outcome = stack.up(config)
    assert outcome.ok, outcome.error
    stack.world.advance(1)
    stack.world.advance(1)
    return stack


@lru_cache
def _shared(config):
    return shared_objects(Placement(service_of(config), "ml", OWNER))


@lru_cache
def _generation(config, name):
    return list(generation_objects(Placement(service_of(config), "ml", OWNER), name, b"key").values())


def _key(manifest):
    return manifest["kind"], manifest["metadata"]["name"]


def _object(manifest, uid):
    metadata, spec = manifest["metadata"], manifest.get("spec", {})
    item = Object(*_key(manifest), uid, dict(metadata["labels"]), metadata["annotations"][names.OWNER_ANNOTATION])
    if item.kind == "Service":
        item.selector = dict(spec["selector"])
    if item.kind == "Secret":
        item.data = {key: base64.b64decode(value) for key, value in manifest["data"].items()}
    if item.kind == "Deployment":
        item.replicas, item.image = spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]
    return item
