"""What people and machines do to a service behind Pulumi's back. `pick` chooses one of several things."""

from rayservice.state import names
from tests.unit.rollout.world import RECORD


def edit_selector(world, pick):
    """To something foreign, or to a generation that has passed the gate, as in a rollback by hand."""
    gated = [name for name in sorted(world.generations()) if world.runtime(name)["serve"]]
    for service in world.serve_services():
        service.selector = pick([{"app": "other"}, *({names.GENERATION_LABEL: name} for name in gated)])
        service.edited, service.version = True, world.serial()


def put_record(world, record):
    if item := world.objects.get(RECORD):
        item.data, item.version = {names.RECORD_KEY: record} if record else {}, world.serial()


def empty_record(world, pick):
    put_record(world, None)


def restore_record(world, pick):
    """Puts back a copy from any earlier moment, also from the middle of an update."""
    put_record(world, pick(world.backups) if world.backups else None)


def delete_record(world, pick):
    world.objects.pop(RECORD, None)


def delete_service(world, pick):
    for service in world.serve_services():
        del world.objects["Service", service.name]


def delete_deployment(world, pick):
    if deployments := world.deployments():
        del world.objects["Deployment", pick(deployments).name]


def scale_deployment(world, pick):
    if deployments := world.deployments():
        deployment = pick(deployments)
        deployment.replicas = pick((0, 1) if deployment.name.endswith("-head") else (0, 1, 3))


def lose_head(world, pick):
    if running := sorted({pod.generation for pod in world.pods.values()}):
        world.lose_head(pick(running))


DURING_A_RUN = (lose_head, lose_head, lose_head, edit_selector, edit_selector, restore_record, empty_record)
BETWEEN_RUNS = (
    *(edit_selector, empty_record, restore_record, restore_record, delete_record),
    *(delete_service, delete_deployment, scale_deployment, lose_head),
)


def take_effect(world):
    world.reconcile()
    for _ in range(4):
        world.advance(3)
