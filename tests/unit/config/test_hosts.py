"""`hosts` and `scheduling` in a config, and what KubeRay has for them."""

import pytest

from rayservice.model.secrets import Secret
from tests.unit.raw_configs import config, errors, identity, load, manifest, ray, warnings

TOPOLOGY = "cloud.google.com/gke-tpu-topology"


def group(**keys):
    return config(workers={"w": {"hosts": 2, **keys}})


def tpus(topology, **keys):
    return group(tpu=4, template=ray(pod={"nodeSelector": {TOPOLOGY: topology}}), **keys)


def labelled(labels, **keys):
    return {"manifest": manifest(metadata={"labels": labels}), **keys}


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        (group(hosts=0), "workers.w.hosts: got 0"),
        (group(hosts=True), "workers.w.hosts: got true"),
        (config(head={"hosts": 2}), "head.hosts"),
        (group(replicas={"min": 0, "max": 101}), "workers.w.replicas: got 101: expected a maximum of 100 or less"),
        (group(template=ray(pod={"hostname": "a"})), "Remove hostname from the template"),
        (tpus("2x2x4"), "workers.w.hosts: got 2: a 2x2x4 slice with 4 TPUs in each pod has 4 hosts"),
        (config(scheduling={"scheduler": "slurm", "queue": "a"}), "scheduling.scheduler"),
        (config(scheduling={"scheduler": "kueue"}), "scheduling.queue: is required, since Kueue has no default"),
        (config(scheduling={"scheduler": "kai"}), "scheduling.queue: is required"),
        (config(scheduling={"scheduler": "volcano", "queue": "a b"}), "scheduling.queue"),
        (config(scheduling={"queue": "ML_team"}), 'scheduling.queue: got "ML_team": expected the name of'),
        (config(scheduling={"queue": Secret("ml")}), "a secret cannot be a name or a label"),
        (config(scheduling={"queue": "a"}, labels={"kueue.x-k8s.io/queue-name": "b"}), "scheduling sets this label"),
        (config(rollout={"queueTimeout": 0}), "rollout.queueTimeout"),
        (labelled({"volcano.sh/queue-name": "a", "kai.scheduler/queue": "b"}), "asks for another scheduler"),
        (
            {
                "manifest": manifest(
                    cluster={"enableInTreeAutoscaling": True}, worker={"numOfHosts": 2, "maxReplicas": 999}
                )
            },
            "maxReplicas: got 999: expected a maximum of 100",
        ),
    ],
)
def test_refused(raw, said):
    assert any(said in error for error in errors(raw))


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        (group(tpu=4), f"GKE places a slice by the nodeSelector {TOPOLOGY}"),
        (tpus("2x2x4", hosts=1), "has 4 hosts"),
        (config(scheduling={"scheduler": "coscheduling", "queue": "a"}), "coscheduling has no queues"),
        (labelled({"ray.io/gang-scheduling-enabled": "true"}), "Set scheduling.scheduler beside the manifest"),
        (labelled({"volcano.sh/queue-name": "a", "volcano.sh/network-topology-mode": "hard"}), "is not copied"),
    ],
)
def test_warned_of(raw, said):
    (warning,) = warnings(raw)
    assert said in warning


def test_room_is_counted_in_pods():
    needs = {
        "num_replicas": 2,
        "placement_group_bundles": [{"CPU": 1}, {"CPU": 1}],
        "ray_actor_options": {"num_cpus": 1},
    }
    assert warnings(config(needs, workers={"w": {"cpu": 1, "hosts": 2, "replicas": 2}})) == []
    assert "needs room for 2" in errors(config(needs, workers={"w": {"cpu": 1, "hosts": 2}}))[0]


def test_what_makes_a_new_generation():
    def cluster(raw):
        return identity(load(raw)).cluster

    assert cluster(group(hosts=1)) == cluster(config(workers={"w": {}}))
    assert cluster(group()) == cluster({**group(replicas=5), "rollout": {"queueTimeout": "5m"}})
    queues = [{**group(), "scheduling": {"queue": name}} for name in "ab"]
    others = [group(hosts=1), group(), group(hosts=3), group(replicas={"min": 1, "max": 2}), *queues]
    assert len(set(map(cluster, others))) == len(others)


def test_num_of_hosts_converts():
    workers = load({"manifest": manifest(worker={"numOfHosts": 4})}).spec.workers["cpu"]
    assert (workers.hosts, workers.replicas.min) == (4, 2)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"kueue.x-k8s.io/queue-name": "a", "kueue.x-k8s.io/priority-class": "p"}, ("kueue", "a", "p")),
        ({"volcano.sh/queue-name": "a", "ray.io/priority-class-name": "p"}, ("volcano", "a", "p")),
        ({"ray.io/scheduler-name": "volcano"}, ("volcano", None, None)),
        ({"yunikorn.apache.org/queue": "root.a"}, ("yunikorn", "root.a", None)),
        ({"kai.scheduler/queue": "a"}, ("kai", "a", None)),
        ({"ray.io/scheduler-name": "scheduler-plugins"}, ("coscheduling", None, None)),
    ],
)
def test_the_labels_convert(labels, expected):
    service = load(labelled({**labels, "team": "x"}))
    given = service.spec.scheduling
    assert (given.scheduler, given.queue, given.priority_class) == expected
    assert (service.spec.labels, service.warnings) == ({"team": "x"}, ())


def test_kueues_label_which_the_release_left_out_waits_for_the_next_generation():
    service = load(labelled({"kueue.x-k8s.io/queue-name": "a"}))
    assert identity(service.earlier) == identity(load(labelled({}))) != identity(service)
