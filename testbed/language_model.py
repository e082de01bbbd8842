"""A small GPT-2 and the packages that load it, fetched ahead for pods that have no network."""

from pathlib import Path

from testbed import layout
from testbed.install import Job, install

FOLDER = layout.CACHE / "language-model"
"""`packages` is for PYTHONPATH, and `model` has the model's files."""

PACKAGES = ("huggingface-hub==2.8.0", "safetensors==0.8.0", "tokenizers==0.23.3")
MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")

_DOWNLOAD = """
import sys, huggingface_hub
for name in sys.argv[2:]:
    huggingface_hub.hf_hub_download(sys.argv[1], name, local_dir="model")
"""


def ensure() -> Path:
    return install(FOLDER, (PACKAGES, MODEL, FILES), "fetching the language model and its packages", _fetch)


def _fetch(job: Job) -> None:
    """This Python has the version of the image's."""
    python, packages = layout.CONDA / "bin/python", job.target / "packages"
    job.run(python, "-m", "pip", "install", "--no-cache-dir", "--target", packages, *PACKAGES)
    job.run(python, "-c", _DOWNLOAD, MODEL, *FILES, env={"PYTHONPATH": str(packages)})
    job.run("chmod", "-R", "a+rX", job.target)
