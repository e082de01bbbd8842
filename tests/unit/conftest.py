import pytest

pytest.register_assert_rewrite("tests.unit.rollout.promise", "tests.unit.rollout.rest")
