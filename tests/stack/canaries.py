"""What the tests of canaries and of the standby's traffic share."""

import http.client
import json
from collections import Counter
from contextlib import closing

from testbed.load import Client
from tests.stack.configs import QUICK, service

LATENCY = {"max": "5s", "maxIncrease": "50%"}
STEADY = [Client("steady", "/?sleep=0.02", pause=0.05, ending="end", patience=20)] * 4


def with_canary(release, *steps, analysis=None, rollout=None, **overrides):
    canary = [step if isinstance(step, dict) else {"weight": step[0], "for": step[1]} for step in steps]
    settings = {**QUICK, "canary": canary, **({"analysis": analysis} if analysis else {}), **(rollout or {})}
    return service(release, rollout=settings, **overrides)


def answers(address, count, path="/", headers=None):
    """Sends requests one after another on one connection, which must stay open."""
    with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.connect()
        connection.auto_open = False
        for _ in range(count):
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            body = response.read().decode()
            assert response.status == 200, body
            yield body


def sides(address, count, **options):
    """Counts the answers of each release."""
    return Counter(answer.split()[0] for answer in answers(address, count, **options))


def rayservice(stack, command, *flags, succeeds=True):
    return stack.command("rayservice", command, "shop", "-n", stack.namespace, *flags).finish(succeeds).output


def last_attempt(stack):
    return json.loads(rayservice(stack, "history", "--json"))[-1]


def kill_proxy(stack, generation):
    """Serve starts another."""
    script = (
        'for p in /proc/[0-9]*; do grep -qa "^ray::Proxy[A]ctor" $p/cmdline && kill -9 ${p#/proc/} && echo $p; done'
    )
    assert stack.kubectl("exec", stack.head(generation)["metadata"]["name"], "--", "sh", "-c", f"{script}; true")
