"""A language model split by layers over the two bundles of its replica's placement group, as vLLM's pipeline is.

It streams the tokens, and then `|<release> <first pod> <second pod> end`.
"""

import asyncio
import socket
import uuid

import ray
from huggingface_hub import hf_hub_download
from layers import Half
from ray import serve
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from starlette.responses import StreamingResponse
from tokenizers import Tokenizer

PROMPT = "The first president of the United States was"


@ray.remote(num_cpus=0, resources={"slot": 1})
class SecondHalf(Half):
    def pod(self):
        return socket.gethostname()


@serve.deployment(max_ongoing_requests=100, ray_actor_options={"num_cpus": 0.1})
class Model:
    async def __init__(self, args):
        place = PlacementGroupSchedulingStrategy(ray.util.get_current_placement_group(), 1)
        self.second = SecondHalf.options(scheduling_strategy=place).remote(args["model"], is_first=False)
        self.first = Half(args["model"], is_first=True)
        self.tokenizer = Tokenizer.from_file(hf_hub_download(args["model"], "tokenizer.json"))
        self.signature = f"|{args['release']} {socket.gethostname()} {await self.second.pod.remote()} end"

    async def check_health(self):
        await self.second.pod.remote()

    async def __call__(self, request):
        query = request.query_params
        return StreamingResponse(self.generate(int(query.get("tokens", 1)), float(query.get("gap", 0))))

    async def generate(self, count, gap):
        request, tokens, start = uuid.uuid4().hex, self.tokenizer.encode(PROMPT).ids, 0
        try:
            for _ in range(count):
                chosen = await self.second.choose.remote(request, self.first.embed(request, tokens, start), start)
                tokens, start = [chosen], start + len(tokens)
                yield self.tokenizer.decode(tokens)
                await asyncio.sleep(gap)
            yield self.signature
        finally:
            self.first.forget(request)
            self.second.forget.remote(request)


@serve.deployment(ray_actor_options={"num_cpus": 0.1})
class Small:
    def __call__(self):
        return "end"


small = Small.bind()


def build(args):
    return Model.bind(args)
