"""A check with a `url`, sent from here as any client would send it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

import httpx

from rayservice.model.rollout import Check
from rayservice.pod import protocol
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Answer

_MAX_BODY = 16 * 2**20
_SLICE = 0.5


def request(check: Check, while_waiting: Callable[[], None] = lambda: None) -> Answer:
    """Sends the check from a thread, so that `while_waiting` can end the wait by raising."""
    answer: Future[Answer] = Future()

    def send() -> None:
        try:
            answer.set_result(_send(check))
        except PodUnreachable as error:
            answer.set_exception(error)

    threading.Thread(target=send, daemon=True).start()
    while not wait([answer], _SLICE).done:
        while_waiting()
    return answer.result()


def _send(check: Check) -> Answer:
    """Uses a new connection, and the environment's proxy and trust store. A redirect is not followed."""
    headers = {**check.headers, protocol.CHECK_HEADER: "1"}
    deadline, body = time.monotonic() + check.timeout, bytearray()
    try:
        url = str(check.url)
        with httpx.stream(check.method, url, headers=headers, json=check.json_body, timeout=check.timeout) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:  # httpx's own timeout is for each read.
                    return Answer(None)
                if len(body) > _MAX_BODY:
                    break
            return Answer(response.status_code, body.decode(response.encoding or "utf-8", "replace"))
    except httpx.ReadTimeout:
        return Answer(None)
    except (httpx.ConnectError, OSError, ImportError) as error:
        raise PodUnreachable(str(error)) from None
    except Exception as error:  # The release has traffic by now, so whatever went wrong must count against the bake.
        raise PodUnreachable(f"the request failed with {type(error).__name__}") from None
