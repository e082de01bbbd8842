"""A deployer with the example's Role and no more, whose credentials differ from run to run."""

import base64
import json
import os
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml

from testbed import layout
from testbed.load import Client, Door, Load
from tests.connect_proxy import proxying
from tests.stack.configs import WORKER, service
from tests.stack.harness import KINDS, ROOT, releases, wait_for

pytestmark = pytest.mark.long

ROLE = yaml.safe_load((ROOT / "examples/deployer-role.yaml").read_text())
NAME = ROLE["metadata"]["name"]
UNREACHABLE = 3
PATHS = ["/fruit", "/calc"]


def token_of(stack, account, role=NAME):
    stack.kubectl("create", "serviceaccount", account)
    stack.kubectl("create", "rolebinding", account, "--role", role, f"--serviceaccount={stack.namespace}:{account}")
    return stack.kubectl("create", "token", account).strip()


def token_without(stack, account, resource, verb):
    rules = [{**rule, "resources": [name]} for rule in ROLE["rules"] for name in rule["resources"]]
    for rule in (rule for rule in rules if rule["resources"] == [resource]):
        rule["verbs"] = [other for other in rule["verbs"] if other != verb]
    stack.create({**ROLE, "metadata": {"name": account}, "rules": [rule for rule in rules if rule["verbs"]]})
    return token_of(stack, account, role=account)


def kubeconfig(stack, name, user, **cluster):
    path = stack.kubeconfig(stack.folder / f"{name}.kubeconfig", user)
    document = json.loads(path.read_text())
    document["clusters"][0]["cluster"] |= cluster
    path.write_text(json.dumps(document))
    return path


def up(stack, path):
    return stack.start_up(env={"KUBECONFIG": str(path)})


def status(stack, path, *flags, succeeds=True):
    command = ("rayservice", "status", "shop", "--json", "--namespace", stack.namespace, *flags)
    return stack.command(*command, env={"KUBECONFIG": str(path)}).finish(succeeds)


def assert_sees_serve(stack, path, *flags):
    """Only Ray's dashboard knows of the application, so this took a port-forward as well as the API."""
    assert '"RUNNING"' in status(stack, path, *flags).output


def config(stack, release):
    ingress = {"hosts": [stack.host, f"api.{stack.host}"], "paths": PATHS}
    return service(release, ingress=ingress, rollout={"overlap": 2, "minDrain": 2, "checks": [{"path": "/?check"}]})


@pytest.fixture(scope="module")
def deployed(shared_stack):
    stack = shared_stack
    stack.create(ROLE)
    first = token_of(stack, "first")
    path = kubeconfig(stack, "first", {"token": first})
    stack.configure(config(stack, "v1"))
    up(stack, path).wait_for_line("Duration:", timeout=150)
    stack.assert_settled("v1")
    return SimpleNamespace(stack=stack, path=path, first=first, token=token_of(stack, "later"))


def test_a_generation_is_drained_and_deleted_after_its_deployers_token_is_revoked(deployed):
    stack, old = deployed.stack, deployed.stack.selected()
    deployed.path.unlink()
    stack.kubectl("delete", "serviceaccount", "first")
    dead = kubeconfig(stack, "dead", {"token": deployed.first})
    refused = wait_for(lambda: (run := status(stack, dead, succeeds=None)).process.returncode and run, "a refusal", 30)
    assert refused.process.returncode == UNREACHABLE
    assert "does not accept the credentials: the token of admin has expired, has been revoked" in refused.output
    assert deployed.first not in refused.output

    stack.configure(config(stack, "v2"))
    with stack.load() as load:
        load.once(Client("long", "/?hold", ending="end"), 300)
        update = up(stack, kubeconfig(stack, "second", {"token": token_of(stack, "second")}))
        update.wait_for_line(f"{old}: draining", timeout=150)
        time.sleep(6)
        assert f"{old}: stopped" not in update.output
        stack.end_held_requests(old)
        update.wait_for_line("Duration:", timeout=90)
        update.finish()
    print(load.summary())

    assert load.lost == []
    assert releases(load.results) == {"v1", "v2"}
    assert [result.answer.split()[0] for result in load.results if result.kind == "long"] == ["v1"]
    assert "forbidden" not in update.output.lower()
    stack.assert_settled("v2")
    assert stack.get("networkpolicies", "--selector", f"ray.io/cluster={old}") == []
    assert stack.get("events", "--field-selector", "reason=Draining")


def test_an_ingress_answers_for_each_host_and_path_and_no_other(deployed):
    stack = deployed.stack
    hosts = [stack.host, f"api.{stack.host}"]
    doors = [Door(host, os.environ["INGRESS_ADDRESS"], host) for host in (*hosts, f"other.{stack.host}")]
    with Load(doors, []) as load:
        for path in (*PATHS, "/other"):
            load.once(Client(path, f"{path}/below", ending="end"), 10)

    assert {(result.door, result.kind) for result in load.results if not result.error} == {
        (host, path) for host in hosts for path in PATHS
    }
    assert [result.error for result in load.lost] == ["HTTP 404"] * 5
    assert stack.outputs()["services"]["shop"]["url"] == f"http://{stack.host}"


def test_a_client_certificate(deployed):
    stack = deployed.stack
    key, name = stack.folder / "client.key", stack.name
    command = [layout.CONDA / "bin/openssl", "req", "-new", "-config", "/dev/null", "-newkey", "rsa:2048", "-noenc"]
    request = subprocess.run([*command, "-keyout", key, "-subj", f"/CN={name}"], capture_output=True, check=True).stdout
    spec = {"signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"], "expirationSeconds": 3600}
    kind = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    stack.create({**kind, "metadata": {"name": name}, "spec": {**spec, "request": base64.b64encode(request).decode()}})
    stack.kubectl("certificate", "approve", name)
    certificate = wait_for(lambda: stack.get("csr", name)["status"].get("certificate"), "the certificate", 15)
    stack.kubectl("delete", "csr", name)
    stack.kubectl("create", "rolebinding", "certificate", "--role", NAME, "--user", name)

    user = {"client-certificate-data": certificate, "client-key": key.name}
    assert_sees_serve(stack, kubeconfig(stack, "certificate", user))


def test_an_exec_plugin(deployed):
    stack, version = deployed.stack, "client.authentication.k8s.io/v1"
    login = stack.folder / "login.json"
    login.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": deployed.token}}))
    plugin = {"apiVersion": version, "interactiveMode": "Never", "command": "cat", "args": [str(login)]}
    path = kubeconfig(stack, "plugin", {"exec": plugin})

    assert_sees_serve(stack, path)
    login.unlink()
    assert "`cat` failed with exit code 1. It said: cat: " in status(stack, path, succeeds=False).output


def test_a_proxy_with_a_password(deployed):
    """The server's name resolves nowhere, so neither a call nor a port-forward can have gone around the proxy."""
    stack, server = deployed.stack, "api.invalid:6443"

    def through(url):
        cluster = {"server": f"https://{server}", "tls-server-name": "kubernetes.default", "proxy-url": url}
        return kubeconfig(stack, "proxy", {"token": deployed.token}, **cluster)

    with proxying(server, (layout.NODE_ADDRESS, layout.API_PORT), "ci:hunter@2") as proxy:
        assert_sees_serve(stack, through(f"http://ci:hunter%402@{proxy.address}"))
        refused = status(stack, through(f"http://ci:hunter3@{proxy.address}"), succeeds=False).output
    assert "The proxy refuses" in refused
    assert "hunter3" not in refused


def test_a_named_context(deployed):
    stack = deployed.stack
    path = kubeconfig(stack, "contexts", {"token": "not-a-token"})
    document = json.loads(path.read_text())
    document["users"].append({"name": "ci", "user": {"token": deployed.token}})
    document["contexts"].append({"name": "ci", "context": {**document["contexts"][0]["context"], "user": "ci"}})
    path.write_text(json.dumps(document))

    assert "does not accept the credentials" in status(stack, path, succeeds=False).output
    assert_sees_serve(stack, path, "--context", "ci")


def test_a_pods_own_login(deployed):
    """For Pulumi's provider too. The files are where a pod has them, in a mount namespace of the command's own."""
    stack = deployed.stack
    files = stack.folder / "serviceaccount"
    files.mkdir()
    (files / "token").write_text(deployed.token)
    (files / "namespace").write_text(stack.namespace)
    (files / "ca.crt").write_text(stack.get("configmap", "kube-root-ca.crt")["data"]["ca.crt"])
    folder = "/var/run/secrets/kubernetes.io"
    script = f'mount -t tmpfs tmpfs /var/run && mkdir -p {folder} && cp -r serviceaccount {folder} && exec "$@"'
    env = {
        "KUBECONFIG": str(stack.folder / "absent"),
        "KUBERNETES_SERVICE_HOST": layout.NODE_ADDRESS,
        "KUBERNETES_SERVICE_PORT": str(layout.API_PORT),
    }

    def as_in_a_pod(*command):
        private = ("unshare", "--mount", "--propagation", "private", "sh", "-c", script, "sh")
        return stack.command(*private, *command, env=env).finish().output

    assert '"RUNNING"' in as_in_a_pod("rayservice", "status", "shop", "--json")
    preview = as_in_a_pod("pulumi", "preview", "--expect-no-changes", "--stack", stack.name, "--non-interactive")
    assert "assumes that nothing is deployed" not in preview


@pytest.mark.parametrize(("resource", "verb"), [("endpointslices", "list"), ("pods/portforward", "get")])
def test_a_missing_verb_is_named(deployed, resource, verb):
    stack = deployed.stack
    token = token_without(stack, f"cannot-{verb}", resource, verb)

    refused = status(stack, kubeconfig(stack, verb, {"token": token}), succeeds=False)

    assert refused.process.returncode == UNREACHABLE
    assert f'cannot {verb} resource "{resource}"' in refused.output


def test_an_update_that_lacks_a_verb_stops_before_it_changes_anything(deployed):
    """Without this verb, Pulumi's provider would wait for ever for the old generation's Services to go."""
    stack, generations = deployed.stack, deployed.stack.generations()
    path = kubeconfig(stack, "watch", {"token": token_without(stack, "cannot-watch", "services", "watch")})
    stack.configure(config(stack, "v3"))

    update = up(stack, path)
    update.wait_for_line("the deployer lacks these verbs", timeout=45)

    assert "services: watch" in update.finish(succeeds=False).output
    assert "Traceback" not in update.output
    assert stack.generations() == generations


def test_the_role_is_enough_to_make_every_kind_and_to_destroy(deployed):
    stack = deployed.stack
    workers = {"cpu": {**WORKER, "replicas": {"min": 1, "max": 2}}}
    idle = service("v1", suspend=True, workers=workers, faultTolerance={"rocksdb": {}})
    stack.configure(config(stack, "v2"), idle=idle)
    env = {"KUBECONFIG": str(kubeconfig(stack, "last", {"token": deployed.token}))}

    update = stack.start_up(env=env)
    update.wait_for_line("Duration:", timeout=90)
    update.finish()
    kinds = ["persistentvolumeclaims", "serviceaccounts", "roles", "rolebindings", "networkpolicies"]
    assert all(map(stack.generations, kinds))

    destroy = stack.start("destroy", "--yes", "--skip-preview", env=env)
    destroy.wait_for_line("Duration:", timeout=90)
    destroy.finish()

    wait_for(lambda: not stack.generations(",".join([KINDS, *kinds])), "the garbage collector", 30)
