"""What a service at rest looks like."""

from rayservice.model.canary import ratio
from rayservice.state import names


def assert_converges(stack, config):
    outcome = stack.up(config)
    if "--refresh" in (outcome.error or ""):
        outcome = stack.up(config, refresh=True)
    assert outcome.ok, outcome.error
    assert_at_rest(stack, config)


def assert_at_rest(stack, config):
    world = stack.world
    found = stack.preview(config)
    generation = found.plan.generation
    assert found.drift == ()
    generations = {plan.generation for plan in found.plan.releases}
    assert world.generations() == generations == set(stack.guards) == set(world.record().generations)
    assert set(world.objects) == set(stack.state)
    assert [item.name for item in world.serve_services()] == [config.service_name]
    if config.suspend:
        assert not world.pods
        assert world.serve_services()[0].selector in (names.NOTHING, names.idle_selector(config.service_name))
    else:
        assert_serves(world, generation, config)
        assert {pod.generation for pod in world.pods.values() if not pod.terminating} == generations
    if standby := found.plan.standby_generation:
        assert {pod.generation for pod in world.behind(world.objects["Service", "shop-standby-svc"])} == {standby}
        assert_runs(world, standby, config.standby)
        assert not any(pod.closing or pod.busy_clients or pod.idle_clients for pod in world.nodes(standby))
    weights = [world.runtime(name).get("split") for name in generations]
    wanted = [(standby, float(ratio(config.traffic)))] if standby and config.traffic else []
    assert [(split["generation"], split["weight"]) for split in weights if split] == wanted


def assert_serves(world, generation, config):
    assert world.serving() == {generation}
    selector, plain = world.serve_services()[0].selector, names.serve_selector(generation, config.exclude_head)
    assert plain.items() <= selector.items() <= (plain | names.service_labels("shop")).items()
    assert not any(pod.closing for pod in world.nodes(generation))
    assert_runs(world, generation, config)


def assert_runs(world, generation, config):
    assert {pod.image for pod in world.nodes(generation)} == {config.image}
    assert config.workers <= len(world.nodes(generation)) - 1 <= max(config.workers, config.max_workers)
    assert world.head(generation).live == world.runtime(generation)["serve"] == config.serve
