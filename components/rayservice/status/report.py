"""A service's status in KubeRay's field names. It depends on no clock, so that time passing causes no diff."""

import re
from collections.abc import Mapping
from decimal import Decimal

from rayservice.health.drift import DriftReason
from rayservice.health.quoting import without_colours
from rayservice.model.fields import Document
from rayservice.model.groups import HEAD_GROUP
from rayservice.model.secrets import redact
from rayservice.model.units import format_quantity
from rayservice.state import names
from rayservice.state.observations import UNHEALTHY, Application, Deployment, Serve
from rayservice.state.timeline import Timeline

from . import conditions
from .conditions import ROUTE_ACCEPTED, Condition, of_route, route_condition
from .history import last_failure
from .view import View

_HARMFUL_DRIFT = (DriftReason.ROUTING, DriftReason.DAMAGED)
_TRUTH = {True: "True", False: "False", None: "Unknown"}
_DESIRED = {"CPU": r"cpu", "Memory": r"memory", "GPU": r".*gpu|nvidia\.com/mig-.*", "TPU": r"google\.com/tpu"}


def report(view: View, timeline: Timeline) -> Document:
    return _Report(view, timeline).service()


def unreadable(why: str) -> Document:
    """In place of a status that could not be read."""
    ready = _condition("Ready", Condition(None, "StatusUnreadable"), why, None)
    return {"serviceStatus": "", "conditions": [ready], "activeServiceStatus": {}, "pendingServiceStatus": {}}


def is_healthy(status: Document) -> bool:
    """Ready, with a dashboard that answers, no unhealthy application, no refused route, and no harmful drift."""
    active = status["activeServiceStatus"]
    return bool(
        status["serviceStatus"]
        and route_condition(status).get("status") != "False"
        and not any(item["reason"] in _HARMFUL_DRIFT for item in status["drift"] or ())
        and active["dashboardStatus"]["isHealthy"]
        and not any(item["status"] in UNHEALTHY for item in active["applicationStatuses"].values())
    )


class _Report:
    def __init__(self, view: View, timeline: Timeline) -> None:
        self._view, self._timeline = view, timeline

    def service(self) -> Document:
        view, found = self._view, conditions.of_service(self._view)
        if view.route:
            found[ROUTE_ACCEPTED] = of_route(view.route)
        active = view.record.active or view.suspended
        drift = [{"reason": item.reason.value, "message": item.text} for item in view.drift or ()]
        return {
            "serviceStatus": "Running" if found["Ready"].holds else "",
            "observedGeneration": view.record.revision,
            "numServeEndpoints": len(view.endpoints),
            "conditions": self._conditions("service", found),
            "activeServiceStatus": self._generation(active) if active else {},
            "pendingServiceStatus": self._generation(view.pending) if view.pending else {},
            "standbyServiceStatus": self._generation(view.standby) if view.standby else {},
            "lastFailure": last_failure(view.history),
            "drift": None if view.drift is None else drift,
        }

    def _generation(self, name: str) -> Document:
        snapshot = self._view.snapshot(name)
        answers = snapshot.serve is not None
        applications = (snapshot.serve or Serve()).applications
        made, entry = self._view.history.revision_of(name), self._view.record.generations.get(name)
        return {
            "rayClusterName": name,
            "revision": made.revision if made else (entry and entry.revision) or None,
            "rollbackOf": made and made.restores,
            "image": self._image(name, HEAD_GROUP),
            "dashboardStatus": {
                "isHealthy": answers,
                "message": self._shown(snapshot.dashboard_error),
                **self._times(f"{name}/dashboard", [answers, snapshot.dashboard_error], answers),
            },
            "rayClusterStatus": self._cluster(name),
            "applicationStatuses": {key: self._application(name, applications[key]) for key in sorted(applications)},
        }

    def _cluster(self, name: str) -> Document:
        snapshot = self._view.snapshot(name)
        workers = [pod for pod in snapshot.pods if not pod.is_head]
        head = next((pod for pod in snapshot.pods if pod.is_head), None)
        was_provisioned = self._timeline.was(f"{name}/RayClusterProvisioned", True)
        return {
            "desiredWorkerReplicas": sum(group.pods for group in snapshot.groups if not group.is_head),
            "availableWorkerReplicas": sum(pod.running for pod in workers),
            "readyWorkerReplicas": sum(pod.ready for pod in workers),
            "workerGroups": {
                group.name: {
                    "image": self._image(name, group.name),
                    "desiredReplicas": group.replicas,
                    "availableReplicas": snapshot.whole(group.name, [pod for pod in workers if pod.running]),
                    **({"hosts": group.hosts} if group.members else {}),
                }
                for group in snapshot.groups
                if not group.is_head
            },
            **{f"desired{what}": self._desired(name, pattern) for what, pattern in _DESIRED.items()},
            "head": {
                "podName": head.name if head else "",
                "podIP": head.ip if head else "",
                "serviceName": names.deployment_name(name, HEAD_GROUP),
            },
            "endpoints": {port: str(number) for port, number in sorted(head.ports.items())} if head else {},
            "conditions": self._conditions(name, conditions.of_cluster(self._view, name, was_provisioned)),
        }

    def _image(self, generation: str, group: str) -> str:
        return self._shown(self._view.images.get((generation, group), ""))

    def _desired(self, generation: str, pattern: str) -> str:
        amounts = (
            amount * group.pods
            for group in self._view.snapshot(generation).groups
            for resource, amount in group.requests.items()
            if re.fullmatch(pattern, resource)
        )
        return format_quantity(sum(amounts, Decimal(0)))

    def _application(self, generation: str, application: Application) -> Document:
        subject = f"{generation}/applications/{application.name}"
        deployments = sorted(application.deployments, key=lambda item: item.name)
        return {
            **self._state(subject, application),
            "serveDeploymentStatuses": {
                item.name: {
                    **self._state(f"{subject}/{item.name}", item),
                    "replicas": item.running,
                    "targetReplicas": item.target,
                    **({"podsPerReplica": max(map(len, item.spans))} if item.spans else {}),
                }
                for item in deployments
            },
        }

    def _state(self, subject: str, item: Application | Deployment) -> Document:
        times = self._times(subject, [item.status, item.message], item.status not in UNHEALTHY)
        return {"status": item.status, "message": self._shown(item.message), **times}

    def _times(self, subject: str, state: object, healthy: bool) -> Document:
        return {
            "lastUpdateTime": self._timeline.since(subject, state, self._view.hash_key),
            "healthLastUpdateTime": self._timeline.since(f"{subject}#health", healthy),
        }

    def _conditions(self, subject: str, found: Mapping[str, Condition]) -> list[Document]:
        return [
            _condition(kind, item, self._shown(item.message), self._timeline.since(f"{subject}/{kind}", item.holds))
            for kind, item in found.items()
        ]

    def _shown(self, message: str) -> str:
        return redact(without_colours(message), self._view.secrets).strip()


def _condition(kind: str, item: Condition, message: str, since: str | None) -> Document:
    return {
        "type": kind,
        "status": _TRUTH[item.holds],
        "reason": item.reason,
        "message": message,
        "lastTransitionTime": since,
    }
