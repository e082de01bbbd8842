"""What keeps a service answering through failures and updates."""

from collections.abc import Iterator

from rayservice.model.canary import ratio
from rayservice.model.fields import Document
from rayservice.model.groups import Group
from rayservice.model.serve import application_name
from rayservice.model.units import format_duration, parse_duration
from rayservice.model.unknown import UNKNOWN_SERVE

from .rule import REQUIRED, Rule, Settings, Subject, names, switch

_OPT_IN = {REQUIRED: switch("Whether the rule is on. A stack's own file turns it on by naming it.")}


def _offers_cpu(group: Group) -> bool:
    given = group.ray_start_params.get("num-cpus")
    return group.runs_replicas if given is None else given != "0"


def _min_replicas(deployment: Document) -> int:
    count = deployment.get("num_replicas")
    return count if isinstance(count, int) else int((deployment.get("autoscaling_config") or {}).get("min_replicas", 1))


def _redundant(subject: Subject, settings: Settings) -> Iterator[str]:
    minimum = int(settings["replicas"])
    pods = sum(group.replicas.min for group in subject.service.groups if not group.is_head or _offers_cpu(group))
    if pods < minimum:
        yield f"replicas can run on {pods} of the pods, not on {minimum}"
    for application in subject.service.spec.serve["applications"]:
        name = application_name(application)
        if name in settings["exemptApplications"] or subject.service.spec.serve == UNKNOWN_SERVE:
            continue
        if not application.get("deployments"):
            yield f"application {name} lists no deployments, so the config does not tell their replicas"
        for deployment in application.get("deployments", []):
            if _min_replicas(deployment) < minimum:
                yield f"deployment {deployment['name']} of {name} may have fewer than {minimum} replicas"


def _idle_head(subject: Subject, _: Settings) -> Iterator[str]:
    if _offers_cpu(subject.service.groups[0]):
        yield "the head offers CPUs to replicas"


def _verified(subject: Subject, settings: Settings) -> Iterator[str]:
    rollout, minimum = subject.service.spec.rollout, parse_duration(settings["minBake"])
    if not any(check.path for check in rollout.checks):
        yield "rollout.checks has no request with a path, and only those run before a release gets traffic"
    if rollout.bake < minimum:
        yield f"rollout.bake is {format_duration(rollout.bake)}, and the minimum is {format_duration(minimum)}"


def _reversible(subject: Subject, _: Settings) -> Iterator[str]:
    rollout = subject.service.spec.rollout
    if rollout.serve_updates == "in-place":
        yield "rollout.serveUpdates is in-place"
    if rollout.strategy == "recreate":
        yield "rollout.strategy is recreate"


def _gradual(subject: Subject, settings: Settings) -> Iterator[str]:
    rollout = subject.service.spec.rollout
    if not rollout.canary:
        yield "rollout.canary has no step"
    elif ratio(rollout.canary[0].weight) > ratio(settings["maxFirstWeight"]):
        yield f"the first step's weight is {rollout.canary[0].weight}, and the maximum is {settings['maxFirstWeight']}"
    if rollout.canary and (rollout.strategy == "recreate" or rollout.serve_updates == "in-place"):
        yield "recreate and in-place updates skip rollout.canary"
    if not (rollout.analysis and (rollout.analysis.latency or rollout.analysis.queries)):
        yield "rollout.analysis has neither latency nor queries"
    elif 0 in (rollout.analysis.min_requests, *(step.min_requests for step in rollout.canary)):
        yield "minRequests is 0, so a step passes with no traffic"


def _guarded(subject: Subject, _: Settings) -> Iterator[str]:
    if not subject.service.spec.rollout.failsafe:
        yield "rollout.failsafe is off"


RULES = (
    Rule(
        "redundant-replicas",
        "With one replica, or one pod, a single failure is an outage.",
        "Run two workers or more, and list each deployment with num_replicas or min_replicas of two or more.",
        "high",
        _redundant,
        {
            "replicas": {"type": "integer", "minimum": 1, "default": 2, "description": "The minimum number."},
            "exemptApplications": names("Applications whose replicas are set in code or in `args`."),
        },
    ),
    Rule(
        "idle-head",
        "A replica that exhausts the head's memory takes the whole cluster down.",
        "Add workers, and remove head.runReplicas and the head's num-cpus.",
        "medium",
        _idle_head,
    ),
    Rule(
        "checks-and-bake",
        "Serve calls a release healthy even if all of its answers are wrong.",
        "Add a request to rollout.checks, and set rollout.bake.",
        "high",
        _verified,
        {
            "minBake": {
                "type": ["string", "number"],
                "pattern": "^([0-9]+[smh])+$",
                "minimum": 0,
                "default": "30s",
                "description": "The shortest bake.",
            }
        },
    ),
    Rule(
        "safe-updates",
        "In-place and recreate updates change what serves before the change is known to work.",
        "Remove rollout.serveUpdates and rollout.strategy.",
        "high",
        _reversible,
    ),
    Rule(
        "canary-and-analysis",
        "Without a canary, a release that passes the gate gets all of the traffic at once.",
        "Add steps to rollout.canary, and latency or queries to rollout.analysis.",
        "high",
        _gradual,
        {
            **_OPT_IN,
            "maxFirstWeight": {
                "type": "string",
                "pattern": r"^[0-9]+(\.[0-9]+)?%$",
                "default": "50%",
                "description": "The highest weight of the first step.",
            },
        },
    ),
    Rule(
        "failsafe",
        "If the deployer dies, an update stays half done, and unwatched, until someone runs `pulumi up`.",
        "Set rollout.failsafe: true.",
        "medium",
        _guarded,
        _OPT_IN,
    ),
)
