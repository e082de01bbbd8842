"""A Pulumi stack of this project on the test cluster, driven as by a user: by config file, `pulumi` and `kubectl`."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from testbed.layout import host_port
from testbed.load import Client, Door, Load

ROOT = Path(__file__).parents[2]
KINDS = (
    "deployments,replicasets,statefulsets,pods,services,configmaps,secrets,ingresses,poddisruptionbudgets,"
    "persistentvolumeclaims"
)
_BUILT_IN = "ConfigMap/kube-root-ca.crt"
NOT_ENDED = "status.phase!=Failed,status.phase!=Succeeded"
CLIENTS = (
    Client("new", "/", keep_alive=False, pause=0.8, ending="end"),
    Client("busy", "/?sleep=0.9", ending="end"),
    Client("busy", "/?sleep=2.3", ending="end"),
    Client("idle", "/", pause=7, ending="end"),
    Client("idle", "/", pause=23, ending="end"),
    Client("stream", "/?stream=4", ending="end"),
)
HELD = (Client("long", "/?hold", ending="end"), Client("long-stream", "/?stream=held", ending="end"))
HEAD, WORKERS = "ray.io/node-type=head", "ray.io/node-type=worker"


def wait_for(condition, what, timeout=180, pause=0.3):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def fetch(address, path="/", timeout=30):
    with urllib.request.urlopen(f"http://{address}{path}", timeout=timeout) as response:
        return response.read().decode()


def releases(results):
    """Which releases gave these answers."""
    return {result.answer.lstrip(".").split()[0] for result in results if result.answer.endswith(" end")}


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def pod_address(pod):
    """Where its own proxy listens."""
    port = next(item for item in pod["spec"]["containers"][0]["ports"] if item["name"] == "serve")
    return host_port(pod["status"]["podIP"], port["containerPort"])


def git(*arguments):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, f"{done.stderr.decode()}This test needs the repository's full history."
    return done.stdout


class Command:
    """A command that runs while the test goes on."""

    def __init__(self, arguments, folder, env=None):
        self.lines, self.began = [], time.time()
        self.process = subprocess.Popen(
            arguments,
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.lines.append((time.time(), line))

    @property
    def output(self):
        return "".join(line for _, line in self.lines)

    def wait_for_line(self, *texts, timeout=400):
        """Returns when the first line that holds all of the texts came."""
        deadline = time.monotonic() + timeout
        while True:
            ended = not self._reader.is_alive()
            for when, line in list(self.lines):
                if all(text in line for text in texts):
                    return when
            assert not ended, f"no line with {texts} in:\n{self.output}"
            assert time.monotonic() < deadline, f"no line with {texts} yet in:\n{self.output}"
            time.sleep(0.02)

    def finish(self, succeeds=True):
        """With `succeeds=None`, any exit code will do."""
        code = self.process.wait(900)
        self._reader.join(10)
        self.seconds = time.time() - self.began
        assert succeeds is None or (code == 0) == succeeds, f"exit code {code}:\n{self.output}"
        return self

    def descendants(self):
        found, parents = [], [self.process.pid]
        while parents:
            for listing in Path(f"/proc/{parents.pop()}/task").glob("*/children"):
                children = [int(pid) for pid in _read_or_nothing(listing).split()]
                found, parents = found + children, parents + children
        return found

    def kill(self, plugins_too=True):
        """kill -9. Returns the processes that were left alive."""
        others = self.descendants()
        self.process.kill()
        self.process.wait()
        if plugins_too:
            end_processes(others)
        return [] if plugins_too else others


def end_processes(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def _read_or_nothing(path):
    try:
        return path.read_text()
    except OSError:
        return ""


class Stack:
    """Unless a test says otherwise, its one service is `shop`."""

    def __init__(self, folder):
        self.folder = folder
        self.name = self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.file = folder / "stacks" / f"Pulumi.{self.name}.yaml"
        self.env = {}
        """Variables for `pulumi` and `rayservice`. The test's own `kubectl` does not get them."""
        self._commands = []

    def __enter__(self):
        for name in ("Pulumi.yaml", "__main__.py"):
            shutil.copy(ROOT / name, self.folder)
        shutil.copytree(ROOT / "tests/apps/probe", self.folder / "probe")
        self.file.parent.mkdir()
        self.kubectl("create", "namespace", self.namespace)
        self.pulumi("stack", "init", "--no-select")
        return self

    def __exit__(self, *_):
        for command in self._commands:
            if command.process.poll() is None:
                command.kill()
        self.kubectl("delete", "deployments", "--all", "--cascade=orphan")
        self.kubectl("delete", "statefulsets", "--all", "--cascade=orphan")
        self.kubectl("delete", "replicasets", "--all", "--cascade=orphan")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")
        self.kubectl("delete", "namespace", self.namespace, "--wait=false")

    # Pulumi

    def configure(self, shop=None, config=None, **services):
        """Replaces the stack's config. `config` holds keys other than the services."""
        services = {**({"shop": shop} if shop else {}), **services}
        document = yaml.safe_load(self.file.read_text())
        document["config"] = {"kubernetes:namespace": self.namespace, "rayservice:services": services, **(config or {})}
        self.file.write_text(yaml.safe_dump(json.loads(json.dumps(document))))

    def encrypted(self, text):
        """A value for `configure` that is a Pulumi secret."""
        self.pulumi("config", "set", "--secret", "scratch", text)
        return yaml.safe_load(self.file.read_text())["config"]["rayservice:scratch"]

    def without_refresh(self):
        """As in a user's own project, which may lack `refresh: always`."""
        project = yaml.safe_load((self.folder / "Pulumi.yaml").read_text())
        del project["options"]
        (self.folder / "Pulumi.yaml").write_text(yaml.safe_dump(project))

    def use_release(self, commit):
        """Runs later commands with the package as it was at this commit."""
        folder = self.folder / f"release-{commit}"
        folder.mkdir(exist_ok=True)
        subprocess.run(["tar", "-x"], input=git("archive", commit, "components"), cwd=folder, check=True)
        self.env["PYTHONPATH"] = str(folder / "components")

    @contextmanager
    def using_release(self, commit):
        before = dict(self.env)
        self.use_release(commit)
        try:
            yield
        finally:
            self.env = before

    def command(self, *arguments, env=None):
        self._commands.append(Command(arguments, self.folder, {**self.env, **(env or {})}))
        return self._commands[-1]

    def start(self, *arguments, env=None):
        return self.command("pulumi", *arguments, "--stack", self.name, "--non-interactive", env=env)

    def pulumi(self, *arguments, succeeds=True, env=None):
        return self.start(*arguments, env=env).finish(succeeds)

    def start_up(self, *flags, env=None):
        return self.start("up", "--yes", "--skip-preview", *flags, env=env)

    def up(self, *flags, succeeds=True, env=None):
        return self.start_up(*flags, env=env).finish(succeeds)

    def deploy(self, shop, *flags, succeeds=True):
        self.configure(shop)
        return self.up(*flags, succeeds=succeeds)

    def _json(self, *arguments):
        command = ["pulumi", *arguments, "--stack", self.name]
        done = subprocess.run(command, cwd=self.folder, env={**os.environ, **self.env}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def outputs(self):
        return self._json("stack", "output", "--json")

    def state(self, *flags):
        return self._json("stack", "export", *flags)["deployment"]

    def urn(self, kind, name_ending):
        (urn,) = [
            item["urn"]
            for item in self.state()["resources"]
            if item["type"].endswith(f":{kind}") and item["urn"].endswith(name_ending)
        ]
        return urn

    def planned(self):
        """What `pulumi preview` would change, as (operation, type, name)."""
        steps = self._json("preview", "--json")["steps"]
        changes = [step for step in steps if step["op"] not in ("same", "refresh", "read")]
        return [
            (step["op"], step["urn"].split("::")[2].rpartition(":")[2], step["urn"].split("::")[3]) for step in changes
        ]

    # Kubernetes

    def kubectl(self, *arguments, stdin=None, succeeds=True):
        command = ["kubectl", "--namespace", self.namespace, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout if succeeds else done.stderr

    def create(self, manifest):
        self.kubectl("create", "--filename", "-", stdin=json.dumps(manifest))

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", *arguments, "--output", "json"))
        return found.get("items", found)

    def pods(self, selector="ray.io/cluster"):
        """Without those that have ended. They hold nothing, and the kubelet takes a moment to remove their objects."""
        return self.get("pods", "--selector", selector, "--field-selector", NOT_ENDED)

    def pod_ids(self, selector="ray.io/cluster"):
        """Differs once a pod has come, gone or restarted."""
        return {
            (pod["metadata"]["name"], sum(item["restartCount"] for item in pod["status"].get("containerStatuses", [])))
            for pod in self.pods(selector)
        }

    def ready_pods(self, selector):
        return [
            pod
            for pod in self.pods(selector)
            if "deletionTimestamp" not in pod["metadata"]
            and ("Ready", "True") in [(item["type"], item["status"]) for item in pod["status"].get("conditions", [])]
        ]

    def head(self, generation=None):
        (head,) = self.pods(f"ray.io/cluster={generation or self.selected()},{HEAD}")
        return head

    def evict(self, pod, succeeds=True):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction"
        return self.kubectl("create", "--raw", path, "--filename", "-", stdin=json.dumps(eviction), succeeds=succeeds)

    def lose_head(self):
        """Deletes the head pod, and returns the seconds until another is Ready."""
        (head,), began = names(self.pods(HEAD)), time.time()
        self.kubectl("delete", "pod", head, "--grace-period=1")
        wait_for(lambda: self.ready_pods(HEAD), "a new head")
        return time.time() - began

    def generations(self, kinds=KINDS):
        """Those that have any object of these kinds."""
        return {
            item["metadata"]["labels"]["ray.io/cluster"] for item in self.get(kinds, "--selector", "ray.io/cluster")
        }

    def selected(self, name="shop"):
        return self.get("service", f"{name}-serve-svc")["spec"]["selector"].get("ray.io/cluster")

    def record(self, name="shop"):
        return json.loads(self.get("configmap", f"{name}-rayservice")["data"]["record.json"])

    def assert_settled(self, release):
        """One generation is left, it has the traffic, and it runs this release."""
        wait_for(lambda: self.generations() == {self.selected()}, "one generation to be left", 30)
        assert fetch(self.address()).startswith(f"{release} {self.selected()}-")
        assert self.record()["phase"] == "settled"

    def assert_nothing_left(self):
        kinds, deadline = f"{KINDS},networkpolicies,endpointslices", time.monotonic() + 30
        while left := {f"{item['kind']}/{item['metadata']['name']}" for item in self.get(kinds)} - {_BUILT_IN}:
            assert time.monotonic() < deadline, f"{len(left)} objects are left: {sorted(left)}"
            time.sleep(0.3)

    def replicas(self, generation=None):
        """How many Serve replicas run, by the names of the head pod's processes."""
        head = self.head(generation)
        script = "cat /proc/[0-9]*/cmdline 2>/dev/null; true"
        return self.kubectl("exec", head["metadata"]["name"], "--", "sh", "-c", script).count("ray::ServeReplica")

    def token_for(self, account, role=None):
        """Of a new ServiceAccount with this Role, or else every right in this namespace. It dies with the account."""
        self.kubectl("create", "serviceaccount", account)
        subject = f"--serviceaccount={self.namespace}:{account}"
        rights = f"--role={role}" if role else "--clusterrole=cluster-admin"
        self.kubectl("create", "rolebinding", account, rights, subject)
        return self.kubectl("create", "token", account).strip()

    def kubeconfig(self, path, user=None, server=None):
        """Writes the test cluster's kubeconfig with another user or server."""
        document = json.loads(self.kubectl("config", "view", "--flatten", "--minify", "--output", "json"))
        if user:
            document["users"][0]["user"] = user
        if server:
            document["clusters"][0]["cluster"]["server"] = server
        path.write_text(json.dumps(document))
        return path

    # Requests

    def address(self, name="shop"):
        spec = self.get("service", f"{name}-serve-svc")["spec"]
        return host_port(spec["clusterIP"], spec["ports"][0]["port"])

    @property
    def host(self):
        return f"{self.name}.example.com"

    def load(self, ingress=False, clients=CLIENTS):
        doors = [Door("service", self.address())]
        if ingress:
            doors.append(Door("ingress", os.environ["INGRESS_ADDRESS"], self.host))
        for door in doors:
            wait_for(lambda door=door: _answers(door), f"the {door.name} to answer for the first time", 30)
        return Load(doors, clients)

    def up_with_held_requests(self, load, seconds):
        """Runs `pulumi up` under requests that begin before it, and last for `seconds` past its switch."""
        old = self.selected()
        for client in HELD:
            load.once(client, 600)
        up = self.start_up()
        time.sleep(max(0, up.wait_for_line("has the traffic") + seconds - time.time()))
        if old in self.generations("pods") and not any(word in up.output for word in ("shutting", "stopped")):
            self.end_held_requests(old)
        return up.finish()

    def end_held_requests(self, generation):
        """Ends the requests that a generation holds open. Each proxy prefers its own pod's replica."""
        for pod in (self.head(generation), *self.ready_pods(f"ray.io/cluster={generation},{WORKERS}")):
            fetch(pod_address(pod), "/?end_held")


def _answers(door):
    with Load([door], []) as load:
        load.once(Client("first", "/?check"), 10)
    return not load.lost
