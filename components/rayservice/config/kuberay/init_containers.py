"""Init containers that use the variables in which KubeRay gives the head's address."""

import re

from rayservice.model.fields import Document
from rayservice.state.names import GENERATION_LABEL

HEAD_VARIABLES = (
    {"name": "RAY_CLUSTER_NAME", "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{GENERATION_LABEL}']"}}},
    {"name": "RAY_CLUSTER_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
    {"name": "RAY_IP", "value": "$(RAY_CLUSTER_NAME)-head"},
    {"name": "FQ_RAY_IP", "value": "$(RAY_CLUSTER_NAME)-head.$(RAY_CLUSTER_NAMESPACE).svc"},
)
"""The head's Service has another name in each generation, so Kubernetes works it out in the pod."""

_SHELL = re.compile(r"^\S*sh(?: -\w*)+ ")
_NO_COMMANDS = re.compile(r"""echo(?: -\w+)? (?:"[^"]*"|'[^']*')|[0-9&]?>\s*(?:&[0-9]|/dev/null)|(?m:^\s*#.*)""")
_KEYWORDS = re.compile(r"^(?:(?:until|while|if|elif|then|else|do|done|fi|!|timeout \S+)(?:\s+|$))*")
_LOOKS_FOR_HEAD = re.compile(
    r"(?:nslookup|dig|host|getent|ping|nc|ray health-check)\s[^>]*"
    r"|curl(?!.*\s(?:-\w*[oOdFTXK]|--(?:output|remote-name|data|json|form|upload|request|config))(?! /dev/null))"
    r"[^>]*RAY_IP[^>]*|wget(?=.*(?:--spider|O ?-|O /dev/null))[^>]*RAY_IP[^>]*"
)
_RUNS_OTHER_COMMAND = re.compile(r"\$\((?!\(|[A-Z_]+\)|(?:cat|date|seq|expr|hostname|nslookup|dig|getent)\b)")
_DOES_NOTHING = re.compile(r"(?:(?:echo|sleep|set|exit|break|true|test|grep|:|\[\[?)(?:\s[^>]*)?|\(\(.*|\w+=\S*)?")


def waits(container: Document) -> bool:
    return any(map(_LOOKS_FOR_HEAD.fullmatch, _commands(container)))


def only_waits(container: Document) -> bool:
    idle = (_LOOKS_FOR_HEAD.fullmatch(text) or _DOES_NOTHING.fullmatch(text) for text in _commands(container))
    return waits(container) and all(idle) and not _RUNS_OTHER_COMMAND.search(_script(container))


def _commands(container: Document) -> list[str]:
    """Splits a container's script into simple commands, roughly."""
    parts = re.split(r"[;&|\n]", _NO_COMMANDS.sub("", _script(container).replace("\\\n", " ")))
    return [_KEYWORDS.sub("", part.strip()) for part in parts]


def _script(container: Document) -> str:
    return _SHELL.sub("", " ".join([*container.get("command", []), *container.get("args", [])]))
