"""What multi-host groups and `scheduling` ask of the cluster before anything is declared."""

import asyncio

import pulumi

from rayservice.clients.kube.client import KubeClient
from rayservice.clients.kube.queues import lacks_kueue, missing_pod_group
from rayservice.model.resolved import ResolvedSpec
from rayservice.state.errors import ClusterError

_NO_KUEUE = "scheduling: the cluster has no Kueue, so the pods wait in no queue. Install it, or remove scheduling."


async def require_scheduler(component: pulumi.Resource, cluster: KubeClient, service: ResolvedSpec) -> None:
    """A preview only warns, since the same update may install the scheduler."""
    for release in service.releases:
        if await asyncio.to_thread(lacks_kueue, cluster.api, release):
            pulumi.log.warn(_NO_KUEUE, component)
        if missing := await asyncio.to_thread(missing_pod_group, cluster.api, release):
            if not pulumi.runtime.is_dry_run():
                raise ClusterError(missing)
            pulumi.log.warn(missing, component)
