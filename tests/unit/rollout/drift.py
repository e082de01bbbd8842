"""What people do to a service behind Pulumi's back."""

from rayservice.state import names
from rayservice.state.record import Stage
from tests.unit.rollout.world import RECORD


def edit_selector(world, pick):
    """To something foreign, or to a generation that has had traffic, as in a rollback by hand."""
    record = world.record()
    gated = [name for name, entry in record.generations.items() if entry.stage == Stage.GATED] if record else []
    for service in world.serve_services():
        service.selector = pick([{"app": "other"}, *({names.GENERATION_LABEL: name} for name in gated)])
        service.edited = True


def empty_record(world, pick):
    if RECORD in world.objects:
        world.objects[RECORD].data.clear()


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


KINDS = (edit_selector, empty_record, delete_record, delete_service, delete_deployment, scale_deployment)


def take_effect(world):
    world.reconcile()
    for _ in range(4):
        world.advance(3)
