"""An application that says who answered, takes as long as it is asked to, and breaks in the way that it is told."""

import asyncio
import os
import socket
import time

from ray import serve
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse


class Plain:
    def __init__(self, args):
        self.release, self.fault = args["release"], args.get("fault")
        self.end_held = asyncio.Event()
        self.answered, self.sour = 0, False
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
        if self.fault == "health":
            raise RuntimeError("the model is not well")

    async def __call__(self, request):
        query, signature = request.query_params, f"{self.release} {socket.gethostname()} end"
        if "env" in query:
            return JSONResponse(os.environ.get(query["env"]))
        if "end_held" in query:
            self.end_held.set()
            self.end_held = asyncio.Event()
        if "turn_sour" in query:  # From now on it fails its checks, and still answers everyone else rightly.
            self.sour = True
        if "check" in query and self.sour:
            return PlainTextResponse("sour", 418)
        if "hold" in query:
            await self.end_held.wait()
        if "stream" in query:
            return StreamingResponse(self.ticks(query["stream"], signature))
        await asyncio.sleep(float(query.get("sleep", 0)))
        if "check" not in query:
            self.answered += 1
            if self.fault == "later" and self.answered > 10:
                return PlainTextResponse(signature, 500)
        return PlainTextResponse(signature)

    async def ticks(self, count, signature):
        end_held, sent = self.end_held, 0
        while not end_held.is_set() if count == "held" else sent < int(count):
            yield "."
            sent += 1
            await asyncio.sleep(1)
        yield signature


class Configurable(Plain):
    def reconfigure(self, config):
        if config.get("fail"):
            raise ValueError("the price list is upside down")
        self.release = config["release"]


def build(args):
    options = {"name": "Probe", "max_ongoing_requests": 100, "ray_actor_options": {"num_cpus": 0.1}}
    if args.get("asleep_in_code"):
        options["autoscaling_config"] = {"min_replicas": 0, "max_replicas": 1, "downscale_delay_s": 1}
    return serve.deployment(Plain if args.get("fault") == "no-reconfigure" else Configurable, **options).bind(args)
