"""An application that says who answered, takes as long as it is asked to, and breaks in the way that it is told."""

import asyncio
import os
import socket
import time

import ray
from ray import serve
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse


class Plain:
    def __init__(self, args):
        self.release, self.fault = args["release"], args.get("fault")
        self.end_held = asyncio.Event()
        self.answered, self.sour, self.bad = 0, False, self.fault == "errors"
        time.sleep(args.get("start_seconds", 0))
        if self.fault == "constructor":
            raise RuntimeError(f"the weights are missing {os.environ.get('TOKEN', '')}")
        if self.fault == "second" and serve.status().applications["probe"].deployments["Probe"].replica_states.get(
            "RUNNING"
        ):
            raise RuntimeError("there is only one licence")
        if self.fault == "memory":
            self.weights = b"x" * 2**32

    def check_health(self):
        if self.fault == "health" or os.path.exists("/tmp/unwell"):
            raise RuntimeError("the model is not well")

    async def __call__(self, request):
        query, signature = request.query_params, f"{self.release} {socket.gethostname()} end"
        if "env" in query:
            return JSONResponse(os.environ.get(query["env"]))
        if "echo" in query:
            seen = {"method": request.method, "path": request.scope["raw_path"].decode(), "from": request.client.host}
            return JSONResponse({**seen, "release": self.release, "headers": dict(request.headers)})
        if "upload" in query and (size := len(await request.body())) != int(query["upload"]):
            return PlainTextResponse(f"{size} bytes came", 400)
        if "end_held" in query:
            self.end_held.set()
            self.end_held = asyncio.Event()
        if "turn_sour" in query:  # From now on it fails its checks, and still answers everyone else rightly.
            self.sour = True
        if "check" in query and self.sour:
            return PlainTextResponse("sour", 418)
        if "check" in query and "PROBE_WRONG_ANSWER" in os.environ:
            return PlainTextResponse(os.environ["PROBE_WRONG_ANSWER"])
        if "check" not in query and self.bad:
            return PlainTextResponse(signature, 500)
        if "turn_bad" in query:  # From now on it passes its checks, and fails everyone else at once.
            self.bad = True
        if "check" not in query and self.fault == "hang":
            await asyncio.Event().wait()
        if "check" not in query and self.fault == "slow":
            await asyncio.sleep(2)
        if "check" not in query and self.fault == "refuse":
            return PlainTextResponse(signature, 429)
        if "hold" in query:
            await self.end_held.wait()
        if "stream" in query:
            return StreamingResponse(self.ticks(query["stream"], float(query.get("gap", 1)), signature))
        await asyncio.sleep(float(query.get("sleep", 0)))
        if "check" not in query:
            self.answered += 1
            if self.fault == "later" and self.answered > 10:
                return PlainTextResponse(signature, 500)
        return PlainTextResponse(signature.rjust(int(query.get("bytes", 0)), "."))

    async def ticks(self, count, gap, signature):
        end_held, sent = self.end_held, 0
        while not end_held.is_set() if count == "held" else sent < int(count):
            yield "."
            sent += 1
            await asyncio.sleep(gap)
            if self.fault == "break" and sent == 3:
                raise RuntimeError("the model lost its thread")
        yield signature


class Configurable(Plain):
    def reconfigure(self, config):
        if config.get("fail"):
            raise ValueError("the price list is upside down")
        self.release = config["release"]


def build(args):
    limit = "max_concurrent_queries" if ray.__version__.startswith("2.9.") else "max_ongoing_requests"
    options = {"name": "Probe", limit: 100, "ray_actor_options": {"num_cpus": 0.1}}
    if args.get("bundles"):
        options["placement_group_bundles"] = args["bundles"]
    if args.get("asleep_in_code"):
        options["autoscaling_config"] = {"min_replicas": 0, "max_replicas": 1, "downscale_delay_s": 1}
    return serve.deployment(Plain if args.get("fault") == "no-reconfigure" else Configurable, **options).bind(args)
