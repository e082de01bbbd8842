"""The rules, served to Pulumi's engine."""

import json
import os
from pathlib import Path
from typing import Any

from pulumi_policy import (
    EnforcementLevel,
    PolicyConfigSchema,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
    Severity,
)
from pulumi_policy import policy as sdk

from rayservice.state.names import COMPONENT_TYPE

from . import RULES
from .rule import REQUIRED, Rule

_STRICTEST = "prod"


def serve_pack(folder: Path) -> None:
    """Serves the policy pack, and never returns. The settings are `<stack>.json` in the folder, or else prod.json."""
    try:
        for file in folder.glob("*.json"):  # Later, an error would reach the user only as a traceback.
            settings_for(file.stem, folder)
    except ValueError as error:
        raise SystemExit(str(error)) from None
    settings: dict[str, Any] = settings_for(os.environ.get("PULUMI_STACK", _STRICTEST), folder)

    # An old engine names the stack in the environment. A new one does so in a call that comes before it asks for the
    # settings, and of which pulumi-policy passes nothing on. Should that change, prod's settings stay in force.
    class Servicer(sdk._PolicyAnalyzerServicer):
        def ConfigureStack(self, request: Any, context: Any) -> Any:
            settings.update(settings_for(request.stack, folder))
            return super().ConfigureStack(request, context)

    vars(sdk)["_PolicyAnalyzerServicer"] = Servicer
    PolicyPack("rayservice", [_policy(rule) for rule in RULES], EnforcementLevel.MANDATORY, settings)


def settings_for(stack: str, folder: Path) -> dict[str, dict[str, Any]]:
    """Reads a stack's settings, in the format of `--policy-pack-config`.

    Every rule gets an explicit level, because the SDK would otherwise send advisory.
    """
    files = (folder / f"{name.rpartition('/')[2]}.json" for name in (stack, _STRICTEST))
    file = next((file for file in files if file.is_file()), None)
    try:
        entries = json.loads(file.read_bytes()) if file else {}
        if not isinstance(entries, dict):
            raise ValueError("expected a mapping from each rule's name to its level or settings")
        given = {name: _entry(name, entry) for name, entry in entries.items()}
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    shared = {"enforcementLevel": EnforcementLevel.MANDATORY, **given.get("all", {})}
    named = {rule.name: {REQUIRED: True} for rule in RULES if rule.is_opt_in and rule.name in given}
    return {rule.name: {**shared, **named.get(rule.name, {}), **given.get(rule.name, {})} for rule in RULES}


def _entry(name: str, given: Any) -> dict[str, Any]:
    """Checks one rule's entry, so that a misspelt rule or setting is not taken for one that is enforced."""
    known = {"all": {}, **{rule.name: rule.settings for rule in RULES}}
    if name not in known:
        raise ValueError(f"{name} is not a rule. The rules are {', '.join(known)}")
    entry = dict(given) if isinstance(given, dict) else {"enforcementLevel": given}
    for key in entry.keys() - {"enforcementLevel", *known[name]}:
        raise ValueError(f"{name} has no setting {key}. It takes {', '.join(['enforcementLevel', *known[name]])}")
    if "enforcementLevel" in entry:
        entry["enforcementLevel"] = EnforcementLevel(entry["enforcementLevel"])
    return entry


def _policy(rule: Rule) -> ResourceValidationPolicy:
    def validate(args: ResourceValidationArgs, report: ReportViolation) -> None:
        if args.resource_type == COMPONENT_TYPE and (violations := rule.violations(args.props, args.get_config())):
            report("\n".join([*(f"- {violation}" for violation in violations), f"Fix: {rule.fix}"]), None)

    return ResourceValidationPolicy(
        rule.name,
        rule.reason,
        validate,
        config_schema=PolicyConfigSchema(rule.settings) if rule.settings else None,
        severity=Severity(rule.severity),
        remediation_steps=rule.fix,
    )
