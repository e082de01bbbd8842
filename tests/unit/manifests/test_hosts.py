"""The objects of multi-host groups, TPU slices and gangs. A stack test gives them to a real API server."""

import copy
import json

import pytest

from rayservice.manifests.hosts import extras
from rayservice.manifests.scaler import hosts_access
from rayservice.model.fields import MAX_NAME_LENGTH
from rayservice.pod import protocol
from rayservice.state import names
from tests.unit.manifests.test_generation import GENERATION, by_name, objects, place

PAIR = {"replicas": 2, "hosts": 2, "cpu": 2, "memory": "1Gi"}
FIRST, SECOND = f"{GENERATION}-w-0", f"{GENERATION}-w-1"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def made(group=PAIR, existing=(), first=None, **config):
    config["workers"] = {"w": group}
    where = place(**config)
    added = extras(where, GENERATION, existing, lambda _: first)
    return {**objects(**config), **added, **hosts_access(where, GENERATION, existing)}


def template(role="replica-w-1", **config):
    return made(**config)[role]["spec"]["template"]


def variables(pod):
    return {item["name"]: item.get("value", item.get("valueFrom")) for item in pod["spec"]["containers"][0]["env"]}


def on_tpus(accelerator, topology, **group):
    selector = {"cloud.google.com/gke-tpu-accelerator": accelerator, "cloud.google.com/gke-tpu-topology": topology}
    return {**PAIR, "tpu": 4, "template": {"spec": {"nodeSelector": selector, **group.pop("spec", {})}}, **group}


def replicas(found):
    return sorted(item["metadata"]["name"] for item in found.values() if item["kind"] == "StatefulSet")


def test_each_replica_that_may_run_has_a_stateful_set_with_no_pods():
    found = made({**PAIR, "replicas": {"min": 0, "max": 2}})
    assert replicas(found) == [FIRST, SECOND]
    assert "worker-w" not in found
    spec = found["replica-w-1"]["spec"]
    assert (spec["replicas"], spec["podManagementPolicy"], spec["updateStrategy"]["type"]) == (
        0,
        "Parallel",
        "OnDelete",
    )
    labels = spec["template"]["metadata"]["labels"]
    assert spec["selector"]["matchLabels"].items() <= labels.items()
    assert not found["replica-w-0"]["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert found["hosts-svc"]["spec"]["selector"].items() <= labels.items()
    assert variables(spec["template"])["RAYSERVICE_HOSTS"] == ",".join(
        f"{SECOND}-{index}.{found['hosts-svc']['metadata']['name']}" for index in (0, 1)
    )


def test_one_host_is_a_deployment_and_names_no_other_kind():
    found = made({**PAIR, "hosts": 1})
    assert found["worker-w"] == made({key: PAIR[key] for key in ("replicas", "cpu", "memory")})["worker-w"]
    assert not any(names.KINDS_ANNOTATION in item["metadata"]["annotations"] for item in found.values())
    assert replicas(found) == []


def test_a_group_that_has_shrunk_keeps_its_stateful_sets_and_the_scaler_its_rights_to_them():
    found = made({**PAIR, "replicas": 0}, existing={f"StatefulSet/{FIRST}", f"StatefulSet/{SECOND}"})
    assert replicas(found) == [FIRST, SECOND]
    named = {rule["resources"][0]: rule.get("resourceNames") for rule in found["hosts-role"]["rules"]}
    assert named["statefulsets/scale"] == [FIRST, SECOND]
    assert named["pods"] == [f"{FIRST}-0", f"{FIRST}-1", f"{SECOND}-0", f"{SECOND}-1"]


def test_no_rule_of_the_scaler_has_an_empty_list_of_names_which_would_mean_all():
    assert all(rule.get("resourceNames") != [] for rule in made()["scaler-role"]["rules"])


def test_a_replica_that_is_added_mounts_what_its_generation_has_and_keeps_its_own_place():
    group = on_tpus("tpu-v4-podslice", "2x2x2")
    live = copy.deepcopy(made(group)["replica-w-0"])
    by_name(live["spec"]["template"]["spec"]["volumes"])["rayservice-lib"]["configMap"]["name"] = (
        "of-an-earlier-release"
    )
    added = template(group=group, existing={f"StatefulSet/{FIRST}"}, first=live)
    fresh = template(group=group)
    assert added["spec"].pop("volumes") == live["spec"]["template"]["spec"]["volumes"] != fresh["spec"].pop("volumes")
    assert added == fresh


def test_the_longest_names_fit_and_differ():
    generation = f"{'a' * MAX_NAME_LENGTH}-0123abcd"
    found = {names.replica_name(generation, "g" * 62 + end, 99) for end in "12"}
    assert [len(name) for name in found] == [52, 52]
    assert len(names.hosts_name(generation)) <= 63


def test_a_slice_gets_the_webhooks_variables_and_a_node_pool_to_itself():
    own = {"podAffinity": {REQUIRED: [{"topologyKey": "zone"}]}, "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": []}}}
    group = on_tpus("tpu-v4-podslice", "2x2x2", spec={"affinity": own})
    pod = template(group=group)
    found = variables(pod)
    assert {name: found[name] for name in found if name.startswith(("TPU_", "MEGASCALE_"))} == {
        "TPU_WORKER_ID": {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}},
        "TPU_NAME": "w-1",
        "TPU_WORKER_HOSTNAMES": f"{SECOND}-0.{GENERATION}-hosts,{SECOND}-1.{GENERATION}-hosts",
        "TPU_DEVICE_PLUGIN_HOST_IP": {"fieldRef": {"fieldPath": "status.hostIP"}},
        "TPU_DEVICE_PLUGIN_ADDR": "$(TPU_DEVICE_PLUGIN_HOST_IP):2112",
    }
    affinity = pod["spec"]["affinity"]
    (users, together), (apart,) = affinity["podAffinity"][REQUIRED], affinity["podAntiAffinity"][REQUIRED]
    assert (users, affinity["nodeAffinity"]) == ({"topologyKey": "zone"}, own["nodeAffinity"])
    assert together["topologyKey"] == apart["topologyKey"] == "cloud.google.com/gke-nodepool"
    assert together["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert [(item["operator"], item.get("values")) for item in apart["labelSelector"]["matchExpressions"]] == [
        ("Exists", None),
        ("NotIn", [SECOND]),
    ]
    settings = json.loads(variables(template("scaler", group=group))[protocol.SCALER_VARIABLE])
    assert settings["workers"]["w"]["resources"]["TPU-v4-16-head"] == 1


def test_ironwood_and_several_slices_get_more_and_the_users_variable_stays():
    group = on_tpus("tpu7x", "2x2x2", env={"MEGASCALE_NUM_SLICES": 2, "TPU_NAME": "mine"})
    pod = template(group=group)
    found = variables(pod)
    assert len(found) == len(pod["spec"]["containers"][0]["env"])
    assert found["TPU_PROCESS_ADDRESSES"] == ",".join(f"{SECOND}-{index}.{GENERATION}-hosts:8471" for index in (0, 1))
    assert found["MEGASCALE_COORDINATOR_ADDRESS"] == f"{FIRST}-0.{GENERATION}-hosts:8081"
    assert (found["MEGASCALE_SLICE_ID"], found["TPU_NAME"]) == ("1", "mine")


def test_a_slice_of_one_host_gets_its_variables_and_no_affinity():
    pod = template("worker-w", group=on_tpus("tpu-v6e-slice", "2x2", hosts=1))
    assert (variables(pod)["TPU_WORKER_ID"], "affinity" in pod["spec"]) == ("0", False)


def test_a_group_without_tpus_gets_neither():
    assert "affinity" not in template()["spec"]
    assert "TPU_NAME" not in variables(template())


# From each scheduler's documentation: its name, and what marks a single pod and a pod of a gang.
DOCUMENTED = {
    "kueue": (None, {"kueue.x-k8s.io/queue-name": "ml", "kueue.x-k8s.io/priority-class": "high"}, {}),
    "volcano": ("volcano", {"scheduling.volcano.sh/queue-name": "ml"}, {"scheduling.k8s.io/group-name": SECOND}),
    "yunikorn": ("yunikorn", {"queue": "ml"}, {"applicationId": SECOND, "yunikorn.apache.org/task-group-name": "host"}),
    "kai": (
        "kai-scheduler",
        {"kai.scheduler/queue": "ml"},
        {"pod-group-name": SECOND, "kai.scheduler/skip-podgrouper": "true"},
    ),
    "coscheduling": ("scheduler-plugins-scheduler", {}, {"scheduling.x-k8s.io/pod-group": SECOND}),
}
GANGS = {
    "volcano": ("scheduling.volcano.sh/v1beta1", {"minMember": 2, "queue": "ml", "priorityClassName": "high"}),
    "kai": ("scheduling.run.ai/v2alpha2", {"minMember": 2, "queue": "ml", "priorityClassName": "high"}),
    "coscheduling": ("scheduling.x-k8s.io/v1alpha1", {"minMember": 2}),
}


@pytest.mark.parametrize("scheduler", DOCUMENTED)
def test_each_scheduler_gets_its_documented_fields(scheduler):
    name, single, gang = DOCUMENTED[scheduler]
    found = made(scheduling={"scheduler": scheduler, "queue": "ml", "priorityClass": "high"})

    def marks(role):
        metadata = found[role]["spec"]["template"]["metadata"]
        return {**metadata["labels"], **metadata.get("annotations", {})}.items()

    assert single.items() <= marks("head")
    assert marks("head").isdisjoint(gang.items())
    assert {**single, **gang}.items() <= marks("replica-w-1")
    assert marks("scaler").isdisjoint(single.items())
    for role in ("head", "replica-w-1"):
        spec = found[role]["spec"]["template"]["spec"]
        assert (spec.get("schedulerName"), spec.get("priorityClassName")) == (name, name and "high")
        assert ("kueue.x-k8s.io/queue-name" in found[role]["metadata"]["labels"]) == (scheduler == "kueue")
    gangs = [(item["apiVersion"], item["spec"]) for item in found.values() if item["kind"] == "PodGroup"]
    assert gangs == ([GANGS[scheduler]] * 2 if scheduler in GANGS else [])
    if gangs:
        assert found["gang-w-1"]["metadata"]["name"] == SECOND
        assert names.kind_of(found["gang-w-1"]) in found["head"]["metadata"]["annotations"][names.KINDS_ANNOTATION]


def test_yunikorns_placeholders_are_as_large_as_the_pods_and_go_where_they_do():
    sidecar = {"name": "log", "image": "log", "resources": {"requests": {"cpu": "500m"}}}
    first = {"name": "fetch", "image": "fetch", "resources": {"limits": {"memory": "3Gi"}}}
    spec = {"containers": [sidecar], "initContainers": [first], "tolerations": [{"key": "a"}]}
    pod = template(group={**PAIR, "gpu": 8, "template": {"spec": spec}}, scheduling={"scheduler": "yunikorn"})
    (tasks,) = json.loads(pod["metadata"]["annotations"]["yunikorn.apache.org/task-groups"])
    assert tasks["minResource"] == {"cpu": "2500m", "memory": "3Gi", "nvidia.com/gpu": "8"}
    assert (tasks["name"], tasks["minMember"], tasks["tolerations"]) == ("host", 2, [{"key": "a"}])
    assert "queue" not in pod["metadata"]["labels"]


def test_a_groups_template_may_name_another_queue():
    group = {**PAIR, "template": {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "gpus"}}}}
    found = made(group, scheduling={"queue": "ml"})
    queues = [found[role]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] for role in ("head", "replica-w-0")]
    assert queues == ["ml", "gpus"]
    assert found["replica-w-0"]["spec"]["template"]["metadata"]["annotations"][names.QUEUE_ANNOTATION] == "kueue/gpus"
