"""The code that the failsafe runs: the deployer's own, with the pure-Python libraries that a Ray image may lack."""

from functools import cache
from importlib import resources

from rayservice.manifests.library import sources_in, zipped

_OURS = ("clients", "failsafe", "health", "model", "pod", "rollout", "state")
_OF_MANIFESTS = ("__init__.py", "helper.py", "puller.py", "security.py")
_LIBRARIES = ("httpcore", "httpx", "urllib3", "websocket")


@cache
def bundle() -> bytes:
    """Returns a zip file, from which Python imports as it is."""
    ours = dict(sources_in(resources.files("rayservice"), ""))
    wanted = ("__init__.py", *(f"{name}/" for name in _OURS), *(f"manifests/{name}" for name in _OF_MANIFESTS))
    files = {f"rayservice/{path}": text for path, text in ours.items() if path.startswith(wanted)}
    for name in _LIBRARIES:
        files |= {path: text for path, text in sources_in(resources.files(name), f"{name}/") if "/tests/" not in path}
    return zipped(files)
