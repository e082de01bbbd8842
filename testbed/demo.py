"""`./dev demo`: deploys the shop example, changes a price under load, and says what happened to every request."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from rayservice.state.names import PROGRESS_TYPES

from . import load
from .layout import CHECKOUT
from .load import Client, Door, Result

_STOCK_IMAGE = "rayproject/ray:2.61.0"
_PEARS = json.dumps(["PEAR", 12])
_CLIENTS = (
    Client("new connection each time", "/fruit", _PEARS, keep_alive=False, pause=0.3),
    *[Client("kept alive, busy", "/fruit", _PEARS, pause=0.15)] * 2,
    Client("kept alive, idle", "/fruit", _PEARS, pause=7),
    Client("calculator, kept alive", "/calc", json.dumps(["MUL", 3, 4]), pause=0.3),
)
_IDLE = (
    f"import signal, sys, time; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); time.sleep({load.LONGEST_RUN})"
)
_STATUS = re.compile(rf"(?:{'|'.join(PROGRESS_TYPES)}) .* (shop-[0-9a-f]{{8}}: .*|running [0-9]+ checks?)")


class Demo:
    def __init__(self, folder: Path, context: str | None, image: str) -> None:
        self.folder, self.context, self.image = folder, context, image
        self.name = f"rayservice-demo-{uuid.uuid4().hex[:6]}"

    def kubectl(self, *arguments: str) -> list[str]:
        return ["kubectl", *(["--context", self.context] if self.context else []), "--namespace", self.name, *arguments]

    def run(self, command: list[str]) -> str:
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"demo: `{' '.join(command[:3])}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def pulumi(self, *arguments: str) -> list[str]:
        return ["pulumi", *arguments, "--stack", self.name, "--non-interactive"]

    @contextmanager
    def project(self) -> Iterator[None]:
        """A copy of this project, with a stack and a namespace that last as long as the demo."""
        for name in ("Pulumi.yaml", "__main__.py"):
            shutil.copy(CHECKOUT / name, self.folder)
        (self.folder / "stacks").mkdir()
        self.run(self.kubectl("create", "namespace", self.name))
        try:
            self.run(self.pulumi("stack", "init", "--no-select"))
            yield
            print("\nRemoving everything: pulumi destroy", flush=True)
            self.run(self.pulumi("destroy", "--yes", "--skip-preview", "--remove"))
        finally:
            self.run(self.kubectl("delete", "namespace", self.name, "--wait=false"))

    def up(self, pear_price: int) -> float:
        """Prints the rollout's timeline, and returns when it began."""
        path = self.folder / "stacks" / f"Pulumi.{self.name}.yaml"
        config = {"rayservice:services": {"shop": self._service(pear_price)}}
        if self.context:
            config["kubernetes:context"] = self.context  # type: ignore[assignment]
        path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), "config": config}))
        began, lines, shown = time.time(), [], ""
        command = self.pulumi("up", "--yes", "--skip-preview")
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as up:
            for line in up.stdout or ():
                lines.append(line)
                if (status := _STATUS.search(line)) and status[1] != shown:
                    shown = status[1]
                    print(f"  {time.time() - began:4.0f} s  {shown}", flush=True)
        if up.returncode:
            sys.exit(f"demo: `pulumi up` failed:\n{''.join(lines)}")
        print(f"  {time.time() - began:4.0f} s  done", flush=True)
        return began

    @contextmanager
    def under_load(self) -> Iterator[list[Result]]:
        """The clients run in a pod, since a Service's address cannot be reached from outside a user's cluster."""
        self.run(
            self.kubectl(
                "run", "load", f"--image={self.image}", "--restart=Never", "--command", "--", "python", "-c", _IDLE
            )
        )
        self.run(self.kubectl("wait", "pod/load", "--for=condition=Ready", "--timeout=10m"))
        arguments = json.dumps([Door("service", "shop-serve-svc:8000"), _CLIENTS])
        command = self.kubectl(
            "exec", "--stdin", "load", "--", "python", "-c", Path(load.__file__).read_text(), arguments
        )
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as clients:
            if not clients.stdout or not clients.stdout.readline():
                sys.exit("demo: the clients did not start")
            results: list[Result] = []
            yield results
            results += [Result(*result) for result in json.loads(clients.communicate("stop\n")[0])]

    def _service(self, pear_price: int) -> dict[str, Any]:
        serve = yaml.safe_load((CHECKOUT / "examples/shop/serve.yaml").read_text())
        serve["applications"][0]["deployments"][0]["user_config"]["prices"]["PEAR"] = pear_price
        check = {"path": "/fruit", "method": "POST", "json": ["PEAR", 12], "expect": {"contains": str(12 * pear_price)}}
        return {
            "namespace": self.name,
            "image": self.image,
            "code": str(CHECKOUT / "examples/shop"),
            "serve": serve,
            "env": {"RAY_worker_niceness": 0},
            "rayStartParams": {"object-store-memory": 100_000_000},
            "head": {"cpu": "100m", "memory": "3Gi"},
            "workers": {"cpu": {"replicas": 1, "cpu": "100m", "memory": "2Gi"}},
            "rollout": {"checks": [check], "bake": "10s"},
        }


def report(results: list[Result], began: float) -> bool:
    """Says whether the promise held."""
    print(f"\n  {'Clients, none of which retries':<32}{'sent':>6}{'lost':>6}")
    sent, lost = Counter(result.kind for result in results), Counter(result.kind for result in results if result.error)
    for kind in sorted(sent):
        print(f"  {kind:<32}{sent[kind]:>6}{lost[kind]:>6}")
    prices: dict[str, list[float]] = {}
    for result in results:
        if not result.error and not result.kind.startswith("calculator"):
            prices.setdefault(result.answer, []).append(result.ended - began)
    print()
    for price, times in prices.items():
        span = f"from {max(0, min(times)):.0f} s to {max(times):.0f} s"
        print(f'  ["PEAR", 12] cost {price} in {len(times)} answers, {span}')
    print(f"\n{sent.total()} requests sent, {lost.total()} lost")
    return not lost and set(prices) == {"12", "24"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--context", help="run on this context of your kubeconfig, in a namespace made for the demo")
    parser.add_argument("--image", help=f"a Ray image; with --context, {_STOCK_IMAGE} by default")
    options = parser.parse_args()
    if not shutil.which("kubectl"):
        sys.exit("demo: needs kubectl on PATH")
    image = options.image or os.environ.get("RAY_IMAGE") or _STOCK_IMAGE
    with tempfile.TemporaryDirectory() as folder:
        demo = Demo(Path(folder), options.context, image)
        with demo.project():
            print("Deploying a fruit shop at /fruit and a calculator at /calc: pulumi up", flush=True)
            demo.up(pear_price=1)
            with demo.under_load() as results:
                print("\nRaising the price of a pear from 1 to 2, under load: pulumi up", flush=True)
                began = demo.up(pear_price=2)
            return 0 if report(results, began) else 1


if __name__ == "__main__":
    sys.exit(main())
