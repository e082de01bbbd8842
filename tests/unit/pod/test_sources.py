"""The pods' code runs on whatever Python a Ray image has, with nothing of ours installed."""

import ast
import re
import sys

import pytest

from rayservice.manifests.library import pod_sources

NEWER_THAN_3_8 = {"graphlib", "zoneinfo", "tomllib", "annotationlib", "compression"}


@pytest.mark.parametrize("name", sorted(pod_sources()))
def test_it_is_python_3_8_on_the_standard_library(name):
    tree = ast.parse(pod_sources()[name], feature_version=(3, 8))
    imported = {alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in tree.body if isinstance(node, ast.ImportFrom) and not node.level}
    assert {module.partition(".")[0] for module in imported} <= sys.stdlib_module_names - NEWER_THAN_3_8
    # 3.8 parses `int | None`, and fails where it is evaluated.
    assert "__future__" in imported or not any(isinstance(node, ast.BitOr) for node in ast.walk(tree))


@pytest.mark.parametrize("name", sorted(pod_sources()))
def test_it_uses_nothing_that_fails_only_as_it_runs_on_3_8(name):
    text = pod_sources()[name]
    newer = r"\.remove(pre|suf)fix\(|functools import .*\bcache\b|resolve_name|waitstatus_to|to_thread|\} \| | \|=? \{"
    assert re.findall(newer, text) == []
    assert re.findall(r"^\w+ = (?:dict|list|set|tuple)\[.*", text, re.MULTILINE) == []
