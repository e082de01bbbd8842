import os
import subprocess

import pytest
from google.protobuf.json_format import MessageToDict

from rayservice.component.cache import claim_conflicts
from rayservice.config.revisions import restored
from rayservice.manifests.shared import shared_objects
from rayservice.model.cache import Cache
from rayservice.pod import tls
from tests.unit.component.test_children import HEAD, RECORD, register
from tests.unit.manifests.test_generation import GENERATION, by_name, objects, place, pod
from tests.unit.raw_configs import config, errors, identity, load, manifest, ray, warnings
from tests.unit.test_policy_rules import violations

SCALED = {"w": {"replicas": {"min": 0, "max": 2}}}


@pytest.mark.parametrize("role", ["head", "worker-w"])
@pytest.mark.parametrize(
    ("cache", "source"),
    [
        ({"size": "200Gi"}, {"persistentVolumeClaim": {"claimName": "shop-cache"}}),
        ({"claim": "weights"}, {"persistentVolumeClaim": {"claimName": "weights"}}),
        ({"hostPath": "/mnt//models/"}, {"hostPath": {"path": "/mnt/models", "type": "DirectoryOrCreate"}}),
    ],
)
def test_every_node_mounts_the_cache(role, cache, source):
    spec = pod(role, cache=cache, workers=SCALED)
    container = spec["containers"][0]
    (mount,) = [item for item in container["volumeMounts"] if item["mountPath"] == "/cache"]
    assert {"name": mount["name"], **source} in spec["volumes"]
    variables = by_name(container["env"])
    assert [variables[name]["value"] for name in ("HF_HOME", "VLLM_CACHE_ROOT")] == [
        "/cache/huggingface",
        "/cache/vllm",
    ]
    assert spec["securityContext"] == {"fsGroup": 100, "fsGroupChangePolicy": "OnRootMismatch"}
    assert ("initContainers" in spec) == ("hostPath" in cache)
    assert ("cache" in shared_objects(place(cache=cache))) == ("size" in cache)


def test_a_host_folder_is_opened_to_the_pods_group_only_if_it_is_empty(tmp_path):
    template = {"spec": {"securityContext": {"fsGroup": os.getgid()}}}
    command = pod(cache={"hostPath": "/mnt/models"}, template=template)["initContainers"][0]["command"]
    assert "$(" not in "".join(command)
    new, used = tmp_path / "new", tmp_path / "used"
    (used / "lost+found").mkdir(parents=True)
    for folder in (new, used, new):
        subprocess.run([part.replace("/cache", str(folder)) for part in command], check=True, umask=0o022)
    opened = {path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o2070 == 0o2070}
    assert opened == {new, *(folder / name for folder in (new, used) for name in ("huggingface", "vllm"))}


def test_the_claim_outlasts_its_config_and_goes_with_the_service():
    requests = register(lambda: {"cache": {"size": "1Gi", "storageClass": "nfs"}})
    (claim,) = [request for (kind, _), request in requests.items() if kind.endswith(":PersistentVolumeClaim")]
    written = MessageToDict(claim.object)
    assert claim.retainOnDelete
    assert [owner["uid"] for owner in written["metadata"]["ownerReferences"]] == [RECORD, HEAD]
    assert (written["spec"]["accessModes"], written["spec"]["storageClassName"]) == (["ReadWriteMany"], "nfs")


def test_a_standby_alone_may_have_the_claim():
    assert shared_objects(place(standby={"cache": {"size": "1Gi"}}))["cache"]["metadata"]["name"] == "shop-cache"


@pytest.mark.parametrize(
    ("asked", "keys"),
    [
        ({"size": "30Gi", "storage_class": "nfs"}, []),
        ({"size": "10Gi"}, []),
        ({"size": "9Gi"}, ["size"]),
        ({"size": "20Gi", "storage_class": "ssd", "access_mode": "ReadWriteOnce"}, ["storageClass", "accessMode"]),
    ],
)
def test_what_a_claim_of_10gi_that_failed_to_grow_cannot_become(asked, keys):
    spec = {"accessModes": ["ReadWriteMany"], "storageClassName": "nfs", "resources": {"requests": {"storage": "20Gi"}}}
    live = {"spec": spec, "status": {"capacity": {"storage": "10Gi"}}}
    assert [key for key, _ in claim_conflicts(Cache(**asked), live)] == keys


def test_what_makes_a_new_generation():
    def of(**keys):
        return identity(load(config(**keys)))

    assert of() == of(tls=False, cache=None)
    assert of(cache={"size": "1Gi"}) == of(cache={"size": "2Gi"})
    caches = ({"size": "1Gi"}, {"claim": "a"}, {"claim": "b"}, {"hostPath": "/a"})
    assert len({of().cluster, of(tls=True).cluster, *(of(cache=cache).cluster for cache in caches)}) == 6


@pytest.mark.parametrize(
    ("top", "merged"), [({"size": "2Gi"}, Cache(size="2Gi", storage_class="nfs")), ({"claim": "a"}, Cache(claim="a"))]
)
def test_a_layer_that_names_another_kind_of_volume_replaces_the_cache(top, merged):
    service = load(config(cache={"size": "1Gi", "storageClass": "nfs"}, standby={"cache": top}))
    assert service.standby.spec.cache == merged


def test_a_rollback_keeps_the_claims_size():
    past, today = (load(config(cache={"size": size})) for size in ("1Gi", "2Gi"))
    assert restored(past, today, ()).spec.cache.size == "2Gi"


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"cache": {}}, "expected one of size, claim and hostPath"),
        ({"cache": {"size": "1Gi", "claim": "a"}}, "expected one of size, claim and hostPath"),
        ({"cache": {"claim": "a", "storageClass": "nfs"}}, "are for the claim that size makes"),
        ({"cache": {"size": 200}}, "a bare number is bytes"),
        *(({"cache": {"hostPath": path}}, "expected the absolute path") for path in ("/", "models", "/a/..", "/a\n")),
        (
            {
                "cache": {"claim": "a"},
                "template": ray(
                    volumeMounts=[{"name": "v", "mountPath": "/cache/"}],
                    pod={"volumes": [{"name": "v", "emptyDir": {}}]},
                ),
            },
            "cache is mounted at /cache",
        ),
        ({"tls": True, "head": {"env": {"RAY_USE_TLS": "0"}}}, "tls: true sets this variable"),
        ({"tls": True, "template": ray(env=[{"name": "RAY_TLS_CA_CERT", "value": "/a"}])}, "tls: true sets this"),
    ],
)
def test_refused(keys, text):
    (error,) = errors(config(**keys))
    assert text in error


@pytest.mark.parametrize(("folder", "count"), [("/cache/hub", 0), ("/cachet", 1), ("/tmp/hub", 1)])
def test_a_variable_that_leads_away_from_the_cache_is_named(folder, count):
    application = {"runtime_env": {"env_vars": {"HF_HUB_CACHE": folder}}}
    assert len(warnings(config(application=application, cache={"size": "1Gi"}))) == count
    assert warnings(config(application=application)) == []


def test_the_prod_policies_see_a_cache_on_the_node():
    found = [str(violations(config(cache=cache), "prod")) for cache in ({"hostPath": "/a"}, {"size": "1Gi"})]
    assert ["cache mounts a hostPath" in text for text in found] == [True, False]


@pytest.mark.parametrize("role", ["head", "worker-w", "scaler"])
def test_with_tls_each_pod_has_the_seed_and_a_folder_to_write_to(role):
    container = pod(role, tls=True, workers=SCALED)["containers"][0]
    variables = by_name(container["env"])
    assert variables[tls.SEED_VARIABLE]["valueFrom"] == {"secretKeyRef": {"name": GENERATION, "key": tls.SEED_KEY}}
    assert "RAYSERVICE_HEAD" in variables
    key = variables["RAY_TLS_SERVER_KEY"]["value"]
    assert any(key.startswith(f"{mount['mountPath']}/") for mount in container["volumeMounts"])
    assert "TLS" not in str(pod(role, workers=SCALED))


def test_each_generation_has_its_own_seed():
    assert len({objects(tls=True)["secret"]["data"][tls.SEED_KEY] for _ in range(2)}) == 2
    assert tls.SEED_KEY not in objects()["secret"]["data"]


@pytest.mark.parametrize("enabled", [True, False])
def test_kuberays_tls_options_convert(enabled):
    service = load({"manifest": manifest(cluster={"tlsOptions": {"enabled": enabled}})})
    assert (service.spec.tls, service.warnings) == (enabled, ())
