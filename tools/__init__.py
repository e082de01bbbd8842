"""Writes the files that follow from the model, the state machine and Kubernetes' client: `python -m tools`."""

from pathlib import Path

from . import json_schema, kubernetes_table, python_args, reference, state_diagram

ROOT = Path(__file__).parents[1]


def generated() -> dict[str, str]:
    return {
        "components/rayservice/config/schema/kubernetes.json": kubernetes_table.render(),
        "components/rayservice/component/args.py": python_args.render(),
        "docs/stack.schema.json": json_schema.render(),
        "docs/config.md": reference.render((ROOT / "docs/config.md").read_text()),
        "docs/architecture.md": state_diagram.render((ROOT / "docs/architecture.md").read_text()),
    }
