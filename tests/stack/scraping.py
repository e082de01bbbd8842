"""A real Prometheus, configured from a namespace's PodMonitors and PrometheusRules as the Prometheus Operator would."""

import base64
import os
import re
import socket
from contextlib import contextmanager

import httpx
import yaml

from testbed.layout import host_port
from testbed.prometheus import PROMETHEUS, PROMTOOL
from tests.stack.harness import wait_for

_META = "__meta_kubernetes_"
_COPIED = {"namespace": "namespace", "pod": "pod_name", "container": "pod_container_name"}


def _relabeling(rule):
    return {re.sub("[A-Z]", lambda match: f"_{match[0].lower()}", key): value for key, value in rule.items()}


def _scrape_config(stack, monitor, index, endpoint):
    assert endpoint.keys() == {"port", "path", "authorization", "relabelings"}, "only these are translated"
    name, credentials = monitor["metadata"]["name"], endpoint["authorization"]["credentials"]
    token = base64.b64decode(stack.get("secret", credentials["name"])["data"][credentials["key"]]).decode()
    kept = {
        f"pod_label_{re.sub(r'[^A-Za-z0-9]', '_', key)}": value
        for key, value in monitor["spec"]["selector"]["matchLabels"].items()
    } | {"pod_container_port_name": endpoint["port"]}
    return {
        "job_name": f"podMonitor/{stack.namespace}/{name}/{index}",
        "metrics_path": endpoint["path"],
        "authorization": {"type": endpoint["authorization"]["type"], "credentials": token},
        "kubernetes_sd_configs": [
            {"role": "pod", "kubeconfig_file": os.environ["KUBECONFIG"], "namespaces": {"names": [stack.namespace]}}
        ],
        "relabel_configs": [
            {"action": "drop", "source_labels": [f"{_META}pod_phase"], "regex": "(Failed|Succeeded)"},
            *({"action": "keep", "source_labels": [_META + key], "regex": value} for key, value in kept.items()),
            *({"source_labels": [_META + source], "target_label": label} for label, source in _COPIED.items()),
            {"target_label": "job", "replacement": f"{stack.namespace}/{name}"},
            {"target_label": "endpoint", "replacement": endpoint["port"]},
            *map(_relabeling, endpoint["relabelings"]),
        ],
    }


class Prometheus:
    def __init__(self, stack, address):
        self._stack, self.url = stack, f"http://{address}"
        self.config, self.rules = stack.folder / "prometheus.yaml", stack.folder / "rules.yaml"

    def write_config(self):
        stack = self._stack
        groups = [group for item in stack.get("prometheusrules") for group in item["spec"]["groups"]]
        self.rules.write_text(yaml.safe_dump({"groups": groups}))
        scrapes = [
            _scrape_config(stack, monitor, index, endpoint)
            for monitor in stack.get("podmonitors")
            for index, endpoint in enumerate(monitor["spec"]["podMetricsEndpoints"])
        ]
        timing = {"scrape_interval": "3s", "evaluation_interval": "3s"}
        document = {"global": timing, "rule_files": [str(self.rules)], "scrape_configs": scrapes}
        self.config.write_text(yaml.safe_dump(document))

    def promtool(self, *arguments):
        return self._stack.command(str(PROMTOOL), *map(str, arguments)).finish().output

    def request(self, method, path, **query):
        return httpx.request(method, f"{self.url}{path}", params=query, trust_env=False, timeout=30)

    def query(self, expression):
        """Returns each series' labels and value."""
        answer = self.request("GET", "/api/v1/query", query=expression).json()
        assert answer["status"] == "success", answer
        return [(item["metric"], float(item["value"][1])) for item in answer["data"]["result"]]

    def by(self, label, expression):
        return {labels[label]: value for labels, value in self.query(expression)}


@contextmanager
def prometheus_for(stack, host="127.0.0.1"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = host_port(host, free.getsockname()[1])
    prometheus = Prometheus(stack, address)
    prometheus.write_config()
    flags = (f"--config.file={prometheus.config}", f"--storage.tsdb.path={stack.folder / 'tsdb'}")
    server = stack.command(str(PROMETHEUS), *flags, f"--web.listen-address={address}")
    try:
        server.wait_for_line("Server is ready", timeout=60)
        wait_for(lambda: prometheus.query("up"), "Prometheus to find the pods", 60)
        yield prometheus
    finally:
        server.kill()
