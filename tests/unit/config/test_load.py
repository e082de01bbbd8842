"""What the loader accepts, what it makes of it, and how it words a mistake."""

import subprocess
import sys

import pytest

from rayservice.config.load import load_service
from rayservice.model.errors import ConfigError, dotted
from rayservice.model.secrets import Secret
from tests.unit.raw_configs import ROOT, config, errors, identity, load, ray, warnings

APP = "serve.applications[0]"
STAND = f"{APP}.deployments[0]"
RAY = "template.spec.containers[0]"


def needs(**options):
    return {"ray_actor_options": options}


MISTAKES = [
    (config(worker={}), "worker", "Did you mean workers?"),
    (config(bake=5), "bake", "Did you mean rollout.bake?"),
    (config(head={"nodeSelector": {}}), "head.nodeSelector", "Did you mean template.spec.nodeSelector?"),
    (config(head={"resources": {}}), "head.resources", "Use cpu, memory and gpu"),
    (config(standby="x"), "standby", "expected a mapping"),
    (config(rayVersion="2.61.0", ray_version="2.61.0"), "ray_version", "Did you mean rayVersion?"),
    (config(head={"run_replicas": "maybe"}), "head.run_replicas", 'got "maybe": expected true or false'),
    (config(head={"memory": "512m"}), "head.memory", "write Mi or M"),
    (config(head={"memory": "2GB"}), "head.memory", "expected a quantity"),
    (config(workers={"cpu": {"replicas": -1}}), "workers.cpu.replicas", "0 or more"),
    (config(workers=[]), "workers", "expected a mapping"),
    (config(rollout={"checks": [{}]}), "rollout.checks[0]", "either path or url"),
    (config(rollout={"checks": [{"path": "/", "url": "http://a/"}]}), "rollout.checks[0]", "either path or url"),
    (config(rollout={"checks": [{"url": "https://me:pw@a/"}]}), "rollout.checks[0].url", "A login goes in headers"),
    (config(rollout={"maxSurge": 0}), "rollout.maxSurge", "1 or more, or a percentage"),
    (config(standby={"imgae": "x"}), "standby.imgae", "image"),
    (config(standby={"head": {"memory": "512m"}}), "standby.head.memory", "thousandths"),
    (config(standby={"namespace": "other"}), "standby.namespace", "its service's namespace"),
    (config(standby={"standby": {}}), "standby.standby", "cannot have a standby"),
    (config(standby={"inherit": "never"}), "standby.inherit", "true or false"),
    (config(standby={"inherit": False, "image": "ray:2.61.0"}), "standby.serve", "is required"),
    (
        config(image="rayproject/ray:2.12.0", workers={"a": {}}, rollout={"strategy": "rolling"}),
        "rollout.strategy",
        "2.20",
    ),
    (config(image="example.com/shop:7", dashboard={"ingress": {}}), "dashboard.ingress", "auth.enabled: true"),
    (config(image="rayproject/ray:2.8.1"), "image", "too old: Serve's REST API"),
    (config(rayVersion=2.61), "rayVersion", "three parts"),
    (config(code="absent"), "code", "no such folder"),
    (config(serveFile="serve.yaml"), "serveFile", "serve is set too"),
    ({**config(), "serve": "serve.yaml"}, "serve", "A path goes in serveFile"),
    (config(image="rayproject/ray:2.49.0", auth={"enabled": True}), "auth.enabled", "needs Ray 2.52"),
    (config(env={"RAY_AUTH_MODE": "token"}), "env.RAY_AUTH_MODE", "Use auth.enabled"),
    # Serve
    (config({"num_replica": 2}), f"{STAND}.num_replica", "Did you mean num_replicas?"),
    (config({"numReplicas": 2}), f"{STAND}.numReplicas", "Did you mean num_replicas?"),
    (config({"num_gpus": 1}), f"{STAND}.num_gpus", "Did you mean ray_actor_options.num_gpus?"),
    (
        config({"autoscaling_config": {"max_ongoing_requests": 5}}),
        f"{STAND}.autoscaling_config.max_ongoing_requests",
        f"Did you mean {STAND}.max_ongoing_requests?",
    ),
    (config({"max_surge_percent": 5}, image="ray:2.52.0"), f"{STAND}.max_surge_percent", "Ray 2.52 does not have"),
    (config({"num_replicas": 0}), f"{STAND}.num_replicas", "1 or more, or auto"),
    (config({"num_replicas": 2, "autoscaling_config": {}}), f"{STAND}.num_replicas", "Keep one"),
    (
        config({"autoscaling_config": {"min_replicas": 3, "max_replicas": 2}}),
        f"{STAND}.autoscaling_config.min_replicas",
        "above max_replicas",
    ),
    (config({"user_config": {"x": float("nan")}}), f"{STAND}.user_config.x", "JSON cannot carry"),
    (config({"user_config": {"x": object()}}), f"{STAND}.user_config.x", "expected text"),
    (config({"user_config": "x" * 300_000}), "serve", "over 256 KiB"),
    (config(application={"deployments": [{"name": "A"}] * 2}), f"{APP}.deployments[1].name", "has it too"),
    (config(application={"route_prefix": "fruit"}), f"{APP}.route_prefix", "starts with '/'"),
    (config(application={"import_path": "fruit"}), f"{APP}.import_path", "module:attribute"),
    (config(application={"runtime_env": {"working_dir": "."}}), f"{APP}.runtime_env.working_dir", "with code instead"),
    (
        config(serve={"applications": [{"name": name, "import_path": "a:b"} for name in "xy"]}),
        "serve.applications[1].route_prefix",
        'got "/": applications[0] has it too',
    ),
    (config(serve={"applications": []}), "serve.applications", "one or more"),
    (config(serve={"target_capacity": 0}), "serve.target_capacity", "requests hang"),
    (config(serve={"proxy_location": "Disabled"}), "serve.proxy_location", "no request reaches"),
    (config(serve={"http_options": {"host": "127.0.0.1"}}), "serve.http_options.host", "loopback"),
    (config(serve={"http_options": {"port": 8080}}), "serve.http_options.port", "metrics-export-port"),
    (config(serve={"http_options": {"port": 52401}}), "serve.http_options.port", "the pod's agent"),
    # Capacity
    (config(needs(num_gpus=1)), STAND, "no group has one"),
    (config(needs(num_cpus=4), workers={"a": {"cpu": 2}}), STAND, "needs 4 CPU, which fits no pod"),
    (config(needs(num_cpus=4, num_gpus=1), workers={"a": {"cpu": 4}, "b": {"cpu": 1, "gpu": 1}}), STAND, "fits no pod"),
    (config({"placement_group_bundles": [{"CPU": 1}, {"GPU": 2}]}, head={"gpu": 1}), STAND, "needs 2 GPU"),
    (config({"num_replicas": 3, **needs(num_cpus=2)}, workers={"a": {"cpu": 3, "replicas": 2}}), STAND, "hold 2"),
    (config({"num_replicas": 2, "max_replicas_per_node": 1}), STAND, "hold 1"),
    (
        config(
            application={"deployments": [{"name": name, "num_replicas": 1, **needs(num_gpus=0.6)} for name in "AB"]},
            head={"gpu": 1},
        ),
        "serve.applications",
        "together the replicas need 1.2 GPU",
    ),
    (config(service={"excludeHead": True}), "service.excludeHead", "no workers"),
    # Pods
    (config(template={"spec": {"toleration": []}}), "template.spec.toleration", "Did you mean tolerations?"),
    (config(template={"nodeSelector": {}}), "template.nodeSelector", "Did you mean spec.nodeSelector?"),
    (config(template=ray(resources={"limits": {"memory": "512m"}})), f"{RAY}.resources.limits.memory", "Mi or M"),
    (config(template=ray(resources={"limits": {"gpu": 1}})), f"{RAY}.resources.limits.gpu", "nvidia.com/gpu"),
    (config(head={"cpu": 2}, template=ray(resources={"limits": {"cpu": 1}})), f"{RAY}.resources.limits.cpu", "above"),
    (config(template=ray(command=["sleep"])), f"{RAY}.command", "must run the agent"),
    (config(template=ray(volumeMounts=[{"name": "a", "mountPath": "/a"}])), f"{RAY}.volumeMounts", "no volume"),
    (config(template=ray(ports=[{"name": "serve", "containerPort": 9000}])), f"{RAY}.ports[0].containerPort", "8000"),
    (config(template={"spec": {"containers": [{"name": "ray-head"}]}}), f"{RAY}.image", "is named ray"),
    (config(template=ray(**{"$patch": "delete"})), "head.template", "keeps the container named ray"),
    (config(envFrom=[{"secretref": {}}]), "envFrom[0].secretref", "Did you mean secretRef?"),
    (config(rayStartParams={"num-cpu": 1}), "rayStartParams.num-cpu", "Did you mean num-cpus?"),
    (config(rayStartParams={"num-cpus": "$(nproc)"}), "rayStartParams.num-cpus", "No shell reads it"),
    (config(rayStartParams={"resources": "TPU=4"}), "rayStartParams.resources", "expected JSON"),
    (config(rayStartParams={"block": True}), "rayStartParams.block", "set for you"),
    (config(rayStartParams={"port": 6380}, workers={"a": {}}), "rayStartParams.port", "Move it to the head"),
]


@pytest.mark.parametrize(("raw", "path", "words"), MISTAKES, ids=[path for _, path, _ in MISTAKES])
def test_a_mistake_gives_one_error_with_its_path(raw, path, words):
    (error,) = errors(raw)
    assert error.startswith(f"{path}: ")
    assert words in error


def test_all_mistakes_come_at_once():
    raw = config(
        {"nun_replicas": 1, **needs(num_gpus=1)},
        serve={"target_capacity": 0},
        rollout={"bake": "soon", "checks": [{"path": "a"}, {"path": "/", "method": "get"}]},
        code="absent",
    )
    assert {error.partition(": ")[0] for error in errors(raw)} == {
        *(f"{STAND}.nun_replicas", STAND, "serve.target_capacity", "code"),
        *("rollout.bake", "rollout.checks[0].path", "rollout.checks[1].method"),
    }


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        (config(rayVersion="2.60.0"), "the image's tag says 2.61.0"),
        (config({"max_surge_percent": 5}, rayVersion="2.9.0"), "the image's tag says 2.61.0"),
        (config({"max_concurrent_queries": 5}), "now max_ongoing_requests"),
        (config({"brand_new": 1}, image="rayproject/ray:2.70.0"), "your Ray is newer"),
        (config({"autoscaling_config": {"max_replicas": 9}, **needs(num_cpus=1)}, head={"cpu": 2}), "may scale to 9"),
        (config(needs(resources={"licence": 1})), "no group declares the resource licence"),
        (config(rollout={"strategy": "rolling"}), "the same as blue-green"),
        (config(rollout={"bake": 0, "checks": [{"url": "https://a.example.com"}]}), "during the bake, which is 0s"),
        (config(template={"spec": {"terminationGracePeriodSeconds": 30}}), "killed before its drain"),
    ],
)
def test_what_may_work_gives_one_warning(raw, words):
    (warning,) = warnings(raw)
    assert words in warning


@pytest.mark.parametrize(
    "raw",
    [
        config({"num_replicas": 100, **needs(num_cpus=64, memory=2**40)}),
        config({"num_replicas": 10, **needs(num_cpus=0.1)}, head={"cpu": "500m"}),
        config({"num_replicas": 4, **needs(num_cpus=1)}, serve={"target_capacity": 50}, head={"cpu": 2}),
        config(needs(num_gpus=2), head={"rayStartParams": {"num_gpus": 2}}),
        config(needs(num_gpus=1), template=ray(resources={"limits": {"amd.com/gpu": 1}})),
        config({"num_replicas": "auto", "autoscaling_config": {"min_replicas": 2}}),
        config(serve={"applications": [{"name": name, "import_path": "a.b", "route_prefix": None} for name in "xy"]}),
        config(image="example.com/shop:2.3.0", rayVersion="2.61.0", head={"memory": "1288490188800m"}),
        config(template=ray(livenessProbe=None, env=[{"$patch": "replace"}])),
    ],
)
def test_what_is_valid_or_cannot_be_known_passes_in_silence(raw):
    assert warnings(raw) == []


def test_listed_keys_pass_unchecked():
    allowed = ["brand_new", "newField", "new-flag"]
    raw = config({"brand_new": 1}, template={"spec": {"newField": 2}}, rayStartParams={"new-flag": 3})
    spec = load({**raw, "allowKeys": allowed}).spec
    assert spec.serve["applications"][0]["deployments"][0]["brand_new"] == 1
    assert (spec.template, spec.ray_start_params) == ({"spec": {"newField": 2}}, {"new-flag": "3"})


def test_spelling_and_retyping_do_not_change_the_generation():
    def spelt(number, flag, cpu, version_key):
        deployment = {"max_queued_requests": number, **needs(num_cpus=cpu)}
        return config(
            deployment,
            {"runtime_env": {"env_vars": {"PORT": number, "DEBUG": flag}}},
            env={"PORT": number, "DEBUG": flag},
            head={"cpu": cpu, "template": ray(env=[{"name": "PORT", "value": number}], stdin=flag)},
            **{version_key: "2.61.0"},
        )

    clean = load(spelt("80", "true", "0.5", "rayVersion"))
    assert identity(load(spelt(80.0, True, 0.5, "ray_version"))) == identity(clean)
    assert clean.spec.serve["applications"][0]["runtime_env"]["env_vars"] == {"PORT": "80", "DEBUG": "true"}


def test_changing_only_the_ray_version_makes_a_new_generation():
    assert identity(load(config(rayVersion="2.61.1"))).cluster != identity(load(config())).cluster


def test_unquoted_scalars_in_serve_text_mean_what_their_place_needs():
    text = """
    applications:
      - import_path: fruit:app
        name: no
        external_scaler_enabled: no
        runtime_env: {env_vars: {A: on, B: 1.10, C: 007, D: True}}
        args: {rate: 1e-3, fast: yes}
    """
    service = load({**config(), "serve": text})
    (application,) = service.spec.serve["applications"]
    assert (application["name"], application["external_scaler_enabled"]) == ("no", False)
    assert application["runtime_env"]["env_vars"] == {"A": "on", "B": "1.10", "C": "007", "D": "True"}
    assert application["args"] == {"rate": 0.001, "fast": True}
    assert [dotted(warning.path) for warning in service.warnings] == [f"{APP}.args.fast"]


def test_a_mistake_in_a_serve_file_has_its_line(tmp_path):
    (tmp_path / "serve.yaml").write_text("applications:\n- import_path: a:b\n  name: x\n  name: y\n  route: /x\n")
    assert [
        error.split(": ")[:2] for error in errors({"image": "ray:2.61.0", "serveFile": "serve.yaml"}, tmp_path)
    ] == [
        ["serve.yaml:4", "serveFile.applications[0].name"],
        ["serve.yaml:5", "serveFile.applications[0].route"],
    ]


def test_secrets_keep_their_mark_and_their_paths():
    service = load(config(env=Secret({"A": "one"}), workers={"env": {"env": {"B": {"value": Secret(2)}, "C": "3"}}}))
    assert {name: value.secret for name, value in service.groups[1].env.items()} == {"A": True, "B": True, "C": False}
    assert service.secrets == {("env", "A"): "one", ("workers", "env", "env", "B", "value"): "2"}


@pytest.mark.parametrize(
    "raw",
    [
        config(head={"memory": Secret("hunter2")}),
        config(namespace=Secret("hunter2")),
        config({"num_replicas": Secret("hunter2")}),
        config(env={"A": Secret("hunter2" * 20)}, head={"cpu": "hunter2" * 20}),
        {**config(), "serve": Secret("applications: [{import_path: hunter2}]")},
        {**config(), "serve": Secret("applications: [hunter2: : :")},
    ],
)
def test_no_error_shows_a_secret(raw):
    assert "hunter2" not in "".join(errors(raw))


def test_a_config_that_holds_itself_is_refused():
    raw = config()
    raw["serve"]["again"] = raw
    assert "holds itself" in errors(raw)[0]


def test_errors_lie_under_the_prefix():
    with pytest.raises(ConfigError, match=r'services\.Shop_1: got "Shop_1": .* Rename the service'):
        load_service("Shop_1", config(), ROOT, ("services", "Shop_1"))


def test_loading_imports_neither_pulumi_nor_kubernetes():
    program = "import sys, rayservice.config.offline; print({'kubernetes', 'pulumi', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
