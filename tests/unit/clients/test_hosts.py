"""Reading multi-host groups and queues from Kubernetes."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rayservice.clients.kube import formats
from rayservice.clients.kube.client import KubeClient
from rayservice.health import findings, waiting
from rayservice.state import names
from rayservice.state.errors import Refused
from rayservice.state.hosts import ranked_for_keeping
from rayservice.state.observations import RayNode, Snapshot
from rayservice.state.reasons import Reason
from tests.unit.manifests.test_hosts import FIRST, PAIR, SECOND, made

GATE = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
NO_QUOTA = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "insufficient quota for gpu"}]}


class Cluster:
    """Lists what was rendered, and `more` by its plural."""

    def __init__(self, group=PAIR, **config):
        self.objects, self.more, self.asked = made(group, **config), {}, []
        for role, item in self.objects.items():
            item["metadata"]["uid"] = role
        self.client = KubeClient(SimpleNamespace(get=self._get), "ml", "shop")

    def _get(self, path, **_):
        plural = path.rpartition("/")[2]
        self.asked.append(plural)
        if isinstance(found := self.more.get(plural), Exception):
            raise found
        own = [item for item in self.objects.values() if names.resource_of(item["kind"]) == plural]
        return {"items": copy.deepcopy(found or own), "preferredVersion": {"version": "v1beta2"}}

    def group(self):
        (found,) = [group for group in self.client.groups() if group.name == "w"]
        return found

    def pod(self, replica, host, spec=None, ready=None, message=None):
        item = copy.deepcopy(self.objects[f"replica-w-{replica}"]["spec"]["template"])
        item["metadata"]["name"] = name = f"{(FIRST, SECOND)[replica]}-{host}"
        item["spec"] |= spec or {}
        item["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message or ""}]}
        if ready is not None:
            item["spec"]["nodeName"] = "node"
            item["status"] = {
                "podIP": name,
                "containerStatuses": [{"name": "ray", "state": {"running": {}}}],
                "conditions": [{"type": "Ready", "status": str(ready)}],
            }
        return formats.pod(item)

    def run(self, *pods):
        for index, count in enumerate(pods):
            self.objects[f"replica-w-{index}"]["spec"]["replicas"] = count
        return self.group()


def test_a_service_without_hosts_reads_no_other_kind():
    cluster = Cluster({"replicas": 2}, scheduling={"scheduler": "volcano"})
    cluster.client.live()
    assert set(cluster.asked) == {"pods", *map(names.resource_of, names.API_VERSIONS)}


def test_the_kinds_that_a_generation_names_are_listed_and_one_that_has_been_removed_is_no_error():
    cluster = Cluster(scheduling={"scheduler": "volcano"})
    keys = {item.key for item in cluster.client.objects()}
    assert {f"StatefulSet/{SECOND}", f"PodGroup.scheduling.volcano.sh/{SECOND}"} <= keys
    cluster.more["podgroups"] = Refused(404, "no such path")
    assert f"StatefulSet/{SECOND}" in {item.key for item in cluster.client.objects()}
    cluster.more["statefulsets"] = Refused(403, "forbidden")
    with pytest.raises(Refused):
        cluster.client.objects()


def test_a_group_is_counted_in_whole_replicas():
    cluster = Cluster()
    group = cluster.run(2, 2)
    assert (group.replicas, group.hosts, group.pods) == (2, 2, 4)
    pods = [cluster.pod(replica, host, ready=False) for replica in (0, 1) for host in (0, 1)]

    def joined(*indexes):
        nodes = tuple(RayNode(pods[index].ip, {}) for index in indexes)
        return Snapshot((group,), tuple(pods), nodes=nodes).joined("w")

    assert (joined(0, 2), joined(0, 1, 2), joined(0, 1, 2, 3)) == (0, 1, 2)


def test_an_added_replica_is_no_edit_and_another_image_is():
    cluster = Cluster()
    before = cluster.group().template
    assert Cluster({**PAIR, "replicas": 1}).group().template == before
    cluster.objects["replica-w-1"]["spec"]["template"]["spec"]["containers"][0]["image"] = "other"
    assert cluster.group().template != before


def test_a_refusal_to_create_pods_counts_while_pods_are_missing():
    cluster = Cluster()
    cluster.more["events"] = [{"involvedObject": {"uid": "replica-w-1"}, "message": "exceeded quota: gpus"}]
    assert (cluster.run(2, 0).failure, cluster.run(2, 2).failure) == ("", "exceeded quota: gpus")
    cluster.objects["replica-w-1"]["status"] = {"replicas": 2}
    assert cluster.group().failure == ""


def test_the_replica_that_serves_is_kept_and_one_whose_names_are_free_is_started():
    cluster = Cluster()
    pods = [cluster.pod(replica, host, ready=bool(replica and not host)) for replica in (0, 1) for host in (0, 1)]
    assert [item.name for item in ranked_for_keeping(cluster.run(2, 2), pods)] == [SECOND, FIRST]
    with_shards = [replace(pod, ready=True, deletion_cost="1" * (pod.replica == SECOND)) for pod in pods]
    assert [item.name for item in ranked_for_keeping(cluster.run(2, 2), with_shards)] == [SECOND, FIRST]
    assert [item.name for item in ranked_for_keeping(cluster.run(2, 2), [])] == [FIRST, SECOND]
    assert [item.name for item in ranked_for_keeping(cluster.run(0, 0), pods[:2])] == [SECOND, FIRST]


def queue_findings(cluster, *pods):
    reasons = cluster.client.queue_reasons([pod for pod in pods if pod.is_queued])
    snapshot = Snapshot((), pods, queue_reasons=reasons)
    found = [*waiting.of_queues(snapshot), *findings.of_pods(snapshot), *waiting.of_silent_helpers(snapshot)]
    return [(item.reason, item.text) for item in found]


@pytest.mark.parametrize(
    ("workloads", "ending"),
    [
        (NO_QUOTA, ": insufficient quota for gpu"),
        ({"admissionChecks": [{"name": "nodes", "state": "Pending"}]}, ": admission check nodes is Pending."),
        ({}, ""),
        (Refused(403, "forbidden"), ": to see why, let the deployer list workloads.kueue.x-k8s.io"),
    ],
)
def test_kueues_reason_comes_from_the_gangs_own_workload(workloads, ending):
    cluster = Cluster(scheduling={"queue": "ml"})

    def workload(owner, status):
        return {
            "metadata": {"name": "x", "ownerReferences": [{"kind": "StatefulSet", "name": owner}]},
            "status": status,
        }

    other = workload(SECOND, {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "other"}]})
    cluster.more["workloads"] = workloads if isinstance(workloads, Refused) else [other, workload(FIRST, workloads)]
    pods = [cluster.pod(0, host, GATE, message="Scheduling is blocked") for host in (0, 1)]
    assert queue_findings(cluster, *pods) == [(Reason.QUEUED, f"2 pods of group w wait in Kueue's queue ml{ending}")]


@pytest.mark.parametrize(
    ("scheduler", "message", "reason", "said"),
    [
        ("volcano", "queue resource quota insufficient", Reason.QUEUED, "in Volcano's queue ml: queue resource quota"),
        ("volcano", None, Reason.UNSCHEDULABLE, "Does the cluster run volcano?"),
        ("kueue", "Insufficient cpu", Reason.NO_ROOM, "is unschedulable"),
        ("coscheduling", "Insufficient cpu", Reason.NO_ROOM, "is unschedulable"),
    ],
)
def test_only_a_queues_own_refusal_is_time_in_a_queue(scheduler, message, reason, said):
    cluster = Cluster(scheduling={"scheduler": scheduler, "queue": "ml"})
    ((found, text),) = queue_findings(cluster, cluster.pod(0, 0, message=message))
    assert (found, said in text) == (reason, True)
