"""The parts of Kubernetes' API that a config holds. `python -m tools` writes the table from the official client."""

import json
from importlib import resources

from . import Table

POD_TEMPLATE = "V1PodTemplateSpec"
TABLE: Table = json.loads(resources.files(__package__).joinpath("kubernetes.json").read_bytes())
