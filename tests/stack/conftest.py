"""These tests use the real Pulumi CLI, Kubernetes provider, kubelet and Ray. Without them they fail.

`TEST_RELEASE=COMMIT` runs them against the package of that commit, to see a test fail without its fix.
"""

import os
from contextlib import contextmanager

import pytest

from tests.stack.harness import Stack


@pytest.fixture(scope="session", autouse=True)
def _cluster():
    if "RAY_IMAGE" not in os.environ:
        pytest.fail("These tests need the test cluster. Run them with `./dev test`.", pytrace=False)


@contextmanager
def _stack_in(folder):
    with Stack(folder) as made:
        if commit := os.environ.get("TEST_RELEASE"):
            made.use_release(commit)
        yield made


@pytest.fixture
def stack(tmp_path):
    """An empty stack of this project, with a namespace of its own."""
    with _stack_in(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def shared_stack(tmp_path_factory):
    """The same, for a module whose tests each leave the service as they found it, to save starting Ray."""
    with _stack_in(tmp_path_factory.mktemp("stack")) as made:
        yield made


@pytest.fixture(scope="class")
def class_stack(tmp_path_factory):
    """The same, for a class of such tests."""
    with _stack_in(tmp_path_factory.mktemp("stack")) as made:
        yield made
