"""`cache`: a volume that outlasts generations."""

from typing import Annotated, Literal

from pydantic import AfterValidator, model_validator

from .fields import Bytes, ObjectName, Section, Text

CACHE_FOLDER = "/cache"
CACHE_VARIABLES = {
    "RAYSERVICE_CACHE": CACHE_FOLDER,
    "HF_HOME": f"{CACHE_FOLDER}/huggingface",
    "VLLM_CACHE_ROOT": f"{CACHE_FOLDER}/vllm",
}


def _folder(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not (path.startswith("/") and path.isprintable() and parts) or ".." in parts:
        raise ValueError("expected the absolute path of a folder for the cache alone, such as /mnt/models")
    return "/" + "/".join(parts)


class Cache(Section):
    size: Bytes | None = None
    """Create the PersistentVolumeClaim `<name>-cache` with this size. You can raise it later if the StorageClass allows
    expansion."""
    storage_class: ObjectName | None = None
    """With `size`: the claim's StorageClass. By default the cluster's."""
    access_mode: Literal["ReadWriteMany", "ReadWriteOnce"] = "ReadWriteMany"
    """With `size`: the claim's access mode. `ReadWriteOnce` works only while all pods are on one node."""
    claim: ObjectName | None = None
    """In place of `size`: a PersistentVolumeClaim of yours."""
    host_path: Annotated[Text, AfterValidator(_folder)] | None = None
    """In place of `size`: a folder of each node."""

    @model_validator(mode="after")
    def _one_volume(self) -> "Cache":
        if sum(value is not None for value in (self.size, self.claim, self.host_path)) != 1:
            raise ValueError("expected one of size, claim and hostPath, such as {size: 200Gi}")
        if not self.size and (self.storage_class or self.access_mode != "ReadWriteMany"):
            raise ValueError("storageClass and accessMode are for the claim that size makes. Remove them")
        return self
