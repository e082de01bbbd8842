"""Each field of a KubeRay manifest is honoured, or named in a warning or an error."""

import pytest
import yaml

from rayservice.cli import main
from rayservice.config.documents import parse_yaml, read_yaml
from rayservice.config.kuberay.convert import convert
from rayservice.config.stack import load_services
from rayservice.model.secrets import Secret
from rayservice.state.names import NOTHING
from tests.unit.raw_configs import IMAGE, ROOT, errors, group, identity, load, manifest, ray

SHOP = ROOT / "tests/manifests/shop.yaml"
SOURCE = {"valueFrom": {"secretKeyRef": {"name": "keys", "key": "auth_token"}}}
POD_IP = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
OWN_CPU = {"resourceFieldRef": {"containerName": "w", "resource": "limits.cpu"}}
STOP = {"preStop": {"exec": {"command": ["/bin/sh", "-c", "ray stop"]}}}
TLS = {"name": "tls", "secret": {"secretName": "tls"}}
WEB = {"podSelector": {"matchLabels": {"app": "web"}}}
NOBODY = {"podSelector": {"matchLabels": NOTHING}}
SERVE = {"from": [WEB], "ports": [{"port": 8000, "protocol": "TCP"}]}
V1 = {
    "importPath": "fruit.graph",
    "runtimeEnv": "working_dir: s3://bucket/app.zip",
    "port": 8100,
    "deployments": [
        {"name": "A", "numReplicas": 2, "routePrefix": "/a", "userConfig": "price: 3", "maxConcurrentQueries": 7},
        {"name": "B", "healthCheckPeriodS": 5, "rayActorOptions": {"numCpus": 0.1, "resources": "{}"}},
    ],
}


def flags(**params):
    return {"rayStartParams": {name.replace("_", "-"): value for name, value in params.items()}}


def autoscaled(head=None, **options):
    cluster = {"enableInTreeAutoscaling": True, "autoscalerOptions": options}
    return manifest(cluster=cluster, head=head, worker={"replicas": 1})


def incremental(**options):
    return manifest({"upgradeStrategy": {"type": "NewClusterWithIncrementalUpgrade", "clusterUpgradeOptions": options}})


def isolated(head=(), worker=(), **policy):
    rules = {"head": {"ingressRules": list(head)}, "worker": {"ingressRules": list(worker)}}
    return manifest(cluster={"networkPolicy": {"mode": "DenyAllIngress", **rules, **policy}})


def at(config, path):
    for key in path.split("."):
        config = config[key]
    return config


def test_the_plainest_manifest_gives_a_short_config():
    result = convert(manifest())
    assert result.problems == []
    assert result.config == {
        "name": "legacy",
        "image": IMAGE,
        "serve": {"applications": [{"name": "fruit", "import_path": "fruit:app"}]},
        "head": {"runReplicas": True},
        "workers": {"cpu": {"replicas": 2}},
        "podSecurity": "image",
    }


HONOURED = [
    (manifest(metadata={"namespace": "ml"}), "namespace", "ml"),
    (manifest(metadata={"labels": {"team": "a"}}), "labels", {"team": "a"}),
    (manifest(metadata={"annotations": {"ray.io/initializing-timeout": "9m"}}), "rollout.readyTimeout", "9m"),
    (manifest({"rayClusterDeletionDelaySeconds": 0}), "rollout.bake", "0s"),
    (manifest({"upgradeStrategy": {"type": "None"}}), "rollout.serveUpdates", "in-place"),
    (manifest({"excludeHeadPodFromServeSvc": True}), "service.excludeHead", True),
    (manifest({"suspend": True}), "suspend", True),
    (manifest({"serviceUnhealthySecondThreshold": 900}), "recovery.applicationsUnhealthyAfter", "900s"),
    (manifest({"deploymentUnhealthySecondThreshold": 300}), "recovery.dashboardUnhealthyAfter", "300s"),
    (manifest(cluster={"rayVersion": "2.60"}), "rayVersion", "2.60.0"),
    (manifest(head={"serviceType": "NodePort"}), "service.type", "NodePort"),
    (
        manifest({"serveService": {"metadata": {"name": "door"}, "spec": {"ports": [{"name": "serve", "port": 80}]}}}),
        "service",
        {"name": "door", "port": 80},
    ),
    (
        manifest(
            {
                "serveService": {
                    "spec": {"type": "NodePort", "ports": [{"name": "serve", "port": 8000, "nodePort": 30080}]}
                }
            }
        ),
        "service.spec.ports",
        [{"name": "serve", "targetPort": "serve", "port": 8000, "nodePort": 30080}],
    ),
    (
        manifest(
            head={"enableIngress": True, "ingressOptions": {"host": "a.example.com", "tls": [{"secretName": "b"}]}}
        ),
        "dashboard.ingress",
        {"host": "a.example.com", "tlsSecret": "b"},
    ),
    (manifest(cluster={"authOptions": {"mode": "disabled"}}), "auth", {"enabled": False}),
    (manifest(head=group("h", env=[{"name": "RAY_AUTH_TOKEN", **SOURCE}])), "auth", {"secretName": "keys"}),
    (
        manifest(cluster={"gcsFaultToleranceOptions": {"redisAddress": "r:1", "redisPassword": {"value": "p"}}}),
        "faultTolerance.redis",
        {"address": "r:1", "password": {"value": "p", "secret": True}},
    ),
    (
        manifest(
            metadata={"annotations": {"ray.io/ft-enabled": "true"}},
            head={
                **flags(redis_password="$PASS"),
                **group("h", env=[{"name": "RAY_REDIS_ADDRESS", "value": "r:1"}, {"name": "PASS", **SOURCE}]),
            },
        ),
        "faultTolerance.redis",
        {"address": "r:1", "password": SOURCE},
    ),
    (
        manifest(cluster={"gcsFaultToleranceOptions": {"backend": "rocksdb", "storage": {"storageClassName": "ssd"}}}),
        "faultTolerance.rocksdb",
        {"size": "1Gi", "storageClass": "ssd"},
    ),
    (manifest(worker={"replicas": 9}), "workers.cpu.replicas", 5),
    (manifest(worker={"replicas": None}), "workers.cpu.replicas", 1),
    (manifest(worker={"suspend": True}), "workers.cpu.replicas", 0),
    (autoscaled(), "workers.cpu.replicas", {"min": 1, "max": 5}),
    (autoscaled(idleTimeoutSeconds=300), "autoscaler", {"idleTimeout": "300s"}),
    (
        autoscaled(resources={"requests": {"memory": "1Gi"}}, env=[{"name": "A", "value": "1"}]),
        "autoscaler.template",
        ray(resources={"$patch": "replace", "requests": {"memory": "1Gi"}}, env=[{"name": "A", "value": "1"}]),
    ),
    (
        autoscaled(group("h", {"volumes": [TLS]}), volumeMounts=[{"name": "tls", "mountPath": "/tls"}]),
        "autoscaler.template.spec.volumes",
        [TLS],
    ),
    (incremental(), "rollout", {"strategy": "rolling", "maxSurge": "100%"}),
    (incremental(maxSurgePercent=20), "rollout.maxSurge", "20%"),
    (isolated(head=[SERVE], worker=[SERVE]), "networkPolicy", {"serveFrom": [WEB], "metricsFrom": [NOBODY]}),
    (
        isolated(head=[{"ports": [{"port": "serve"}]}, {"from": [WEB], "ports": [{"port": 8080, "endPort": 8300}]}]),
        "networkPolicy",
        {"metricsFrom": [WEB], "dashboardFrom": [WEB]},
    ),
    (manifest(worker={"groupName": "Big_GPU"}), "workers.big-gpu.replicas", 2),
    (manifest(worker=group("w", image="ray:2.61.0-gpu")), "workers.cpu.image", "ray:2.61.0-gpu"),
    (
        manifest(
            worker=group("w", resources={"requests": {"cpu": 1}, "limits": {"memory": "2Gi", "nvidia.com/gpu": 2}})
        ),
        "workers.cpu",
        {"replicas": 2, "cpu": "1", "memory": "2Gi", "gpu": 2},
    ),
    (
        manifest(worker={"resources": {"CPU": "1500m", "memory": "1Gi", "TPU": 4}, "labels": {"zone": "a"}}),
        "workers.cpu.rayStartParams",
        {"num-cpus": "2", "memory": "1073741824", "resources": '{"TPU": 4}', "labels": "zone=a"},
    ),
    (
        manifest(worker=flags(resources='"{\\"a b\\": 1}"', block=True)),
        "workers.cpu.rayStartParams",
        {"resources": '{"a b": 1}'},
    ),
    (
        manifest(worker={**flags(node_ip_address="$IP"), **group("w", env=[POD_IP])}),
        "workers.cpu.rayStartParams",
        {"node-ip-address": "{{podIP}}"},
    ),
    (manifest(worker=flags(node_name="$(hostname -s)")), "workers.cpu.rayStartParams", {"node-name": "$(hostname -s)"}),
    (manifest(head=group("h", env=[{"name": "A"}]), worker=group("w", env=[{"name": "A"}])), "env", {"A": ""}),
    (
        manifest(worker=group("w", env=[{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}])),
        "workers.cpu.template.spec.containers",
        [{"name": "ray", "env": [{"name": "B", "value": "$(A)"}]}],
    ),
    (
        manifest(worker=group("w", env=[{"name": "A", "valueFrom": OWN_CPU}])),
        "workers.cpu.env.A.valueFrom.resourceFieldRef.containerName",
        "ray",
    ),
    (
        manifest({"serveConfigV2": None, "serveConfig": V1}),
        "serve",
        parse_yaml("""
        http_options: {port: 8100}
        applications:
          - import_path: fruit.graph
            route_prefix: /a
            runtime_env: {working_dir: "s3://bucket/app.zip"}
            deployments:
              - {name: A, num_replicas: 2, user_config: {price: 3}, max_ongoing_requests: 7}
              - {name: B, health_check_period_s: 5, ray_actor_options: {num_cpus: 0.1}}
        """),
    ),
]


@pytest.mark.parametrize(("given", "path", "value"), HONOURED, ids=[path for _, path, _ in HONOURED])
def test_honoured(given, path, value):
    converted = convert(given).config
    assert at(converted, path) == value
    assert identity(load(converted)) == identity(load({"manifest": given}))


def ft(**options):
    return manifest(cluster={"gcsFaultToleranceOptions": options})


WARNED = {
    "serviceUnhealthySecondThreshold": manifest({"serviceUnhealthySecondThreshold": 1}),
    "upgradeStrategy.type": manifest({"upgradeStrategy": {"type": "None"}}),
    "gatewayClassName": incremental(gatewayClassName="istio"),
    "stepSizePercent": incremental(stepSizePercent=5),
    "intervalSeconds": incremental(intervalSeconds=5),
    "autoscalerOptions": manifest(cluster={"autoscalerOptions": {"idleTimeoutSeconds": 5}}),
    "version": autoscaled(version="v2"),
    "upscalingMode": autoscaled(upscalingMode="Conservative"),
    "autoscalerOptions.args": autoscaled(args=["a"]),
    "networkPolicy.mode": isolated([SERVE], [SERVE], mode="DenyAll"),
    "networkPolicy": isolated([SERVE], [SERVE], workerGroups=[{"groupName": "cpu"}]),
    "rayClusterConfig.networkPolicy": isolated(),
    "head.ingressRules[1]": isolated([SERVE, {"from": [WEB], "ports": [{"port": 10001}]}], [SERVE]),
    "clusterUpgradeOptions": manifest({"upgradeStrategy": {"clusterUpgradeOptions": {"stepSizePercent": 5}}}),
    "managedBy": manifest({"managedBy": "kueue.x-k8s.io/multikueue"}),
    "selector": manifest({"serveService": {"spec": {"selector": {"a": "b"}}}}),
    "ports[0]": manifest({"serveService": {"spec": {"ports": [{"name": "web", "port": 80}]}}}),
    "workerGroupSpecs[0].replicas": manifest(cluster={"enableInTreeAutoscaling": True}),
    **{key: manifest(cluster={key: {"a": "b"}}) for key in ("historyServerOptions", "headServiceAnnotations")},
    "headService": manifest(head={"headService": {"spec": {"type": "NodePort"}}}),
    "ingressOptions": manifest(head={"ingressOptions": {"host": "a"}}),
    "idleTimeoutSeconds": manifest(worker={"idleTimeoutSeconds": 5}),
    "priority": manifest(worker={"priority": 5}),
    "workersToDelete": manifest(worker={"scaleStrategy": {"workersToDelete": ["a"]}}),
    "externalStorageNamespace": ft(redisAddress="r:1", externalStorageNamespace="a"),
    "claimName": ft(backend="rocksdb", storage={"claimName": "a", "accessModes": ["ReadWriteOnce"]}),
    "annotations.note": manifest(metadata={"annotations": {"note": "a"}}),
    '["helm.sh/chart"]': manifest(metadata={"labels": {"helm.sh/chart": "a"}}),
    "node-name": manifest(worker=flags(node_name="`hostname`")),
    "address": manifest(worker=flags(address="head:6379")),
    "preStop": manifest(worker=group("w", lifecycle=STOP)),
    "readinessProbe": manifest(worker=group("w", readinessProbe={"tcpSocket": {"port": 1}})),
    "restartPolicy": manifest(worker=group("w", {"restartPolicy": "Never"})),
    "command": manifest(worker=group("w", command=["bash", "-lc"], args=["ulimit -n 9; $KUBERAY_GEN_RAY_START_CMD"])),
    "initContainers[0]": manifest(worker=group("w", {"initContainers": [{"name": "a", "args": ["nslookup $RAY_IP"]}]})),
    "containers[0]": manifest(worker=group("w", env=[{"name": "A", "value": "$(RAY_CLUSTER_NAME)"}])),
}
REFUSED = {
    "apiVersion": {**manifest(), "apiVersion": "ray.io/v2"},
    "serveConfig": manifest({"serveConfig": V1}),
    "serveConfigV2": manifest({"serveConfigV2": "a: ["}),
    "applications[0].nam": manifest({"serveConfigV2": "applications: [{import_path: a.b, nam: x}]"}),
    "serveConfig.importPath": manifest({"serveConfigV2": None, "serveConfig": {"importPath": "fruit"}}),
    "minReplica": manifest(worker={"minReplica": 1}),
    "minReplicas": manifest(worker={"minReplicas": 9}),
    "maxSurgePercent": incremental(maxSurgePercent=0),
    "autoscalerOptions.resources.limits.memory": autoscaled(resources={"limits": {"memory": "512m"}}),
    "numOfHosts": manifest(worker={"numOfHosts": 0}),
    "enableK8sTokenAuth": manifest(cluster={"authOptions": {"enableK8sTokenAuth": True}}),
    '["ray.io/scheduler-name"]': manifest(metadata={"labels": {"ray.io/scheduler-name": "a"}}),
    "[1].groupName": manifest(cluster={"workerGroupSpecs": [{"groupName": "a", **group("w")}] * 2}),
    "containers[0].command": manifest(worker=group("w", command=["pip", "install", "a"])),
    "resources.limits.memory": manifest(worker=group("w", resources={"limits": {"memory": "512m"}})),
    "ports[1].containerPort": manifest(
        head=group("h", ports=[{"name": "client", "containerPort": 10001}, {"name": "serve", "containerPort": 9000}])
    ),
}


@pytest.mark.parametrize("field", WARNED)
def test_named_in_a_warning(field):
    (warning,) = load({"manifest": WARNED[field]}).warnings
    assert str(warning).partition(": ")[0].endswith(field)


@pytest.mark.parametrize("field", REFUSED)
def test_named_in_an_error(field):
    (error,) = errors({"manifest": REFUSED[field]})
    assert error.startswith("manifest.")
    assert error.partition(": ")[0].endswith(field)


def test_what_convert_prints_is_the_same_generation(capsys):
    assert main(["convert", str(SHOP)]) == 0
    (converted,) = load_services(
        parse_yaml(capsys.readouterr().out)["config"]["rayservice:services"], {}, ROOT
    ).values()
    direct = load({"manifest": str(SHOP)})
    assert (converted.name, identity(converted), converted.warnings) == ("corner-shop", identity(direct), ())
    assert (direct.spec.service.port, direct.groups[0].runs_replicas) == (8100, False)


def test_convert_keeps_text_and_null_from_being_retyped(tmp_path, capsys):
    serve = "applications: [{import_path: a.b, route_prefix: null, args: {a: '1e-3', b: 1e-3, c: 'no'}}]"
    given = manifest({"serveConfigV2": serve}, worker=group("w", env=[{"name": "A", "value": "1e3"}]))
    (tmp_path / "m.yaml").write_text(yaml.safe_dump(given, default_style='"').replace("!!int ", ""))
    assert main(["convert", str(tmp_path / "m.yaml")]) == 0
    printed = parse_yaml(capsys.readouterr().out)["config"]["rayservice:services"]["legacy"]
    assert isinstance(printed["serve"], str)
    assert identity(load(printed)) == identity(load({"manifest": given}))


def test_the_output_of_kubectl_get_is_the_same_generation(tmp_path):
    live = read_yaml(SHOP)
    live["metadata"] |= {"uid": "1", "generation": 3, "creationTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["a"]}
    live["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    live["status"] = {"serviceStatus": "Running"}
    cluster = live["spec"]["rayClusterConfig"]
    cluster["workerGroupSpecs"][0] |= {"numOfHosts": 1, "scaleStrategy": {}, "priority": 0}
    for item in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        item["template"]["metadata"] = {"creationTimestamp": None}
        for port in item["template"]["spec"]["containers"][0].get("ports", []):
            port["protocol"] = "TCP"
    (tmp_path / "live.yaml").write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [live]}))
    service = load({"manifest": "live.yaml"}, tmp_path)
    assert (identity(service), service.warnings) == (identity(load({"manifest": SHOP})), ())


def test_of_several_rayservices_the_name_chooses(tmp_path):
    others = [{"kind": "Secret", "metadata": {"name": "keys"}}, manifest(), manifest(metadata={"name": "second"})]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(others))
    assert "several RayServices: legacy, second" in errors({"manifest": "all.yaml"}, tmp_path)[0]
    service = load({"manifest": "all.yaml", "name": "second"}, tmp_path)
    assert service.name == "second"
    assert "Secret keys is not a RayService" in str(service.warnings[0])


def test_keys_beside_a_manifest_override_it():
    beside = {"image": "ray:2.60.0", "head": {"memory": "5Gi"}, "env": {"GREETING": "a"}, "workers": {"stalls": None}}
    service = load({"manifest": SHOP, **beside, "ray_start_params": {"object-store-memory": 7}})
    (head,) = service.groups
    assert (service.ray_version, head.amounts()["memory"], head.env["GREETING"].value) == ("2.60.0", 5 * 2**30, "a")
    assert head.ray_start_params == {"object-store-memory": "7"}


def test_a_secret_in_a_parsed_manifest_stays_secret():
    service = load({"manifest": manifest(worker=group("w", env=[{"name": "A", "value": Secret("hunter2")}]))})
    assert service.groups[1].env["A"].secret


def test_validate_gives_the_manifests_own_paths_and_lines(tmp_path, capsys):
    text = (
        SHOP.read_text().replace("num_replicas", "replicas").replace("limits: {memory: 3Gi}", "limits: {memory: 3G1}")
    )
    (tmp_path / "m.yaml").write_text(text)
    assert main(["validate", str(tmp_path / "m.yaml")]) == 1
    assert [line.split(": ")[1:3] for line in capsys.readouterr().err.splitlines()] == [
        [
            f"{tmp_path}/m.yaml:42",
            "spec.rayClusterConfig.headGroupSpec.template.spec.containers[0].resources.limits.memory",
        ],
        [f"{tmp_path}/m.yaml:16", "spec.serveConfigV2.applications[0].deployments[0].replicas"],
    ]
