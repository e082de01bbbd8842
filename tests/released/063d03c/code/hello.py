import asyncio

from ray import serve
from starlette.responses import PlainTextResponse


@serve.deployment
class Hello:
    async def __call__(self, request):
        await asyncio.sleep(float(request.query_params.get("sleep", 0)))
        return PlainTextResponse("hello", int(request.query_params.get("status", 200)))


app = Hello.bind()
