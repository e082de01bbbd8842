"""A service whose one replica takes both pods of a multi-host replica, and ways to look at those."""

from collections import defaultdict

import yaml

from tests.stack.configs import ONE_SLOT, WORKER, application, service
from tests.stack.harness import ROOT
from tests.stack.watcher import Watcher

REPLICA = "ray.io/worker-group-replica-name"
ON_TWO_PODS = {"placement_group_bundles": [{"CPU": 0.1, "slot": 1}, {"slot": 1}]}


def config(release, replicas=1, deployment=None, **overrides):
    return service(
        application(release, deployment={**ON_TWO_PODS, **(deployment or {"num_replicas": replicas})}),
        workers={"pair": {**WORKER, **ONE_SLOT, "hosts": 2, "replicas": replicas}},
        **overrides,
    )


def as_deployer(stack):
    """Enforces Pod Security `restricted`, and runs later commands with no more than the example's Role."""
    stack.kubectl("label", "namespace", stack.namespace, "pod-security.kubernetes.io/enforce=restricted")
    stack.create(yaml.safe_load((ROOT / "examples/deployer-role.yaml").read_text()))
    token = stack.token_for("deployer", "rayservice-deployer")
    stack.env["KUBECONFIG"] = str(stack.kubeconfig(stack.folder / "deployer.json", {"token": token}))


def uids(stack, generation=None):
    """Of the hosts, by name."""
    pods = stack.pods(f"ray.io/cluster={generation or stack.selected()},{REPLICA}")
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in pods}


def sizes(stack):
    """The pods that each of the serving generation's StatefulSets is to have."""
    found = stack.get("statefulsets", "--selector", f"ray.io/cluster={stack.selected()}")
    return [item["spec"]["replicas"] for item in found]


class HostWatcher(Watcher):
    def started_in_part(self):
        """The hosts that were told to start Ray during the watch, while a sibling was missing or not running."""
        running, waiting, started, found = defaultdict(set), set(), set(), []
        for _, change, pod in self._of("pods"):
            metadata = pod["metadata"]
            if replica := metadata["labels"].get(REPLICA):
                runs = change != "DELETED" and pod["status"].get("phase") == "Running"
                (running[replica].add if runs else running[replica].discard)(metadata["name"])
                if "pulumi-rayservice/ticket" not in metadata["annotations"]:
                    waiting.add(metadata["uid"])
                elif metadata["uid"] in waiting - started:
                    started.add(metadata["uid"])
                    found += [metadata["name"]] if len(running[replica]) < 2 else []
        assert started
        return found

    def first_placed(self, generation):
        """The version at which the first of its hosts had a node."""
        pods = self._pods(generation)
        return min(
            version for version, pod in pods if REPLICA in pod["metadata"]["labels"] and "nodeName" in pod["spec"]
        )

    def placed_generations(self):
        """Those of which any host had a node."""
        placed = [pod["metadata"]["labels"] for _, _, pod in self._of("pods") if "nodeName" in pod["spec"]]
        return {labels["ray.io/cluster"] for labels in placed if REPLICA in labels}
