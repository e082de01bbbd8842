"""The tutorial's application. It greets in the language that its environment names."""

import os

from ray import serve
from starlette.requests import Request

GREETINGS = {"en": "Hello", "fr": "Bonjour", "es": "Hola"}


@serve.deployment(ray_actor_options={"num_cpus": 0.1})
class Greeter:
    async def __call__(self, request: Request) -> str:
        greeting = GREETINGS[os.environ["GREETING_LANGUAGE"]]
        return f"{greeting}, {request.query_params.get('name', 'world')}"


app = Greeter.bind()
