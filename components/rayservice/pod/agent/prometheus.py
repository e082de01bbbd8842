"""Sends the analysis' queries, since a pod reaches a Prometheus that the deployer may not."""

from __future__ import annotations

import http.client
from contextlib import closing
from typing import Any
from urllib.parse import urlencode, urlsplit

_TIMEOUT = 10
_MAX_BYTES = 2**20


def query(url: str, expression: str, headers: dict[str, str]) -> dict[str, Any]:
    """Follows no redirect, which would carry the headers to another host."""
    base = urlsplit(url)
    connect = http.client.HTTPSConnection if base.scheme == "https" else http.client.HTTPConnection
    headers = {"Content-Type": "application/x-www-form-urlencoded", **headers}
    try:
        with closing(connect(base.netloc, timeout=_TIMEOUT)) as server:
            server.request("POST", f"{base.path.rstrip('/')}/api/v1/query", urlencode({"query": expression}), headers)
            response = server.getresponse()
            return {"status": response.status, "text": response.read(_MAX_BYTES).decode(errors="replace")}
    except (OSError, OverflowError, http.client.HTTPException) as error:
        return {"status": 0, "text": str(error) or type(error).__name__}
