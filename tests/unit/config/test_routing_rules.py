"""Settings that would cut a service off from its requests or its rollout."""

import pytest

from rayservice.model.errors import ConfigError
from tests.unit.raw_configs import config, load


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"labels": {"ray.io/cluster": "a"}}, ("labels", "ray.io/cluster")),
        ({"ingress": {"labels": {"ray.io/cluster": "a"}}}, ("ingress", "labels", "ray.io/cluster")),
        ({"service": {"spec": {"ports": [{"name": "http", "port": 80}]}}}, ("service", "spec", "ports")),
    ],
)
def test_it_is_refused(change, path):
    with pytest.raises(ConfigError) as caught:
        load(config(**change))
    assert [problem.path for problem in caught.value.problems] == [path]


def test_a_listed_serve_port_is_the_services_port():
    ports = [{"name": "serve", "port": 80, "targetPort": "serve"}]
    assert (load(config()).port, load(config(service={"spec": {"ports": ports}})).port) == (8000, 80)
