"""A check with a `url`, sent from here as any client would send it."""

import time

import httpx

from rayservice.model.spec import Check
from rayservice.pod import protocol
from rayservice.state.errors import PodUnreachable
from rayservice.state.observations import Answer

_LONGEST_BODY = 16 * 2**20


def request(check: Check) -> Answer:
    """On a new connection, through the environment's proxy and trust store. A redirect is not followed."""
    headers = {**check.headers, protocol.CHECK_HEADER: "1"}
    deadline, body = time.monotonic() + check.timeout, bytearray()
    try:
        url = str(check.url)
        with httpx.stream(check.method, url, headers=headers, json=check.json_body, timeout=check.timeout) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:  # httpx's own timeout is for each read.
                    return Answer(None)
                if len(body) > _LONGEST_BODY:
                    break
            return Answer(response.status_code, body.decode(response.encoding or "utf-8", "replace"))
    except httpx.ReadTimeout:
        return Answer(None)
    except (httpx.ConnectError, OSError, ImportError) as error:
        raise PodUnreachable(str(error)) from None
    except Exception as error:  # The release has traffic by now, so whatever went wrong must count against the bake.
        raise PodUnreachable(f"the request failed with {type(error).__name__}") from None
