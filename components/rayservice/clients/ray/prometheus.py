"""Prometheus' answer to an instant query, as an agent passes it on."""

import json
import math

from rayservice.model.fields import Document
from rayservice.state.observations import Reading

_BAD_QUERY = 400


def reading(reply: Document | None) -> Reading:
    if reply is None:
        return Reading(trouble="the pod's agent is too old to send queries")
    status, text = reply["status"], reply["text"]
    if not status:
        return Reading(trouble=text)
    try:
        return _parsed(status, json.loads(text))
    except (ValueError, LookupError, TypeError):
        return Reading(trouble=f"its url answered HTTP {status}, and not as Prometheus does")


def _parsed(status: int, answer: Document) -> Reading:
    if answer["status"] != "success":
        return Reading(trouble=str(answer["error"]), is_invalid=status == _BAD_QUERY)
    kind, result = answer["data"]["resultType"], answer["data"]["result"]
    if kind not in ("vector", "scalar"):
        return Reading(trouble=f"its result is a {kind}, and must be an instant vector or a scalar", is_invalid=True)
    samples = [result] if kind == "scalar" else [series["value"] for series in result]
    values = tuple(value for _, text in samples if not math.isnan(value := float(text)))
    return Reading(values, "" if values else "its result is NaN" if samples else "its result is empty")
