"""Traffic that the drain does not cover is named before it is deployed."""

from pathlib import Path

import pytest

from rayservice.config.load import load_service
from rayservice.model.merge import overlay

MINIMAL = {"image": "ray:2.61.0", "serve": {"applications": [{"import_path": "a:app"}]}}


@pytest.mark.parametrize(
    ("change", "paths"),
    [
        ({"serve": {"grpc_options": {"grpc_servicer_functions": ["a.add"]}}}, []),
        ({"head": {"env": {"RAY_SERVE_ENABLE_HA_PROXY": 1}}}, [("head", "env", "RAY_SERVE_ENABLE_HA_PROXY")]),
        ({"env": {"RAY_SERVE_ENABLE_HA_PROXY": 0}}, []),
    ],
)
def test_haproxy_gets_a_warning_and_grpc_needs_none(change, paths):
    service = load_service("shop", overlay(MINIMAL, change), Path())
    assert [warning.path for warning in service.warnings] == paths
