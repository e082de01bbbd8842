"""Forward a local port to the dashboard of the generation that serves, adding Ray's token."""

import argparse
import sys

from rayservice.model.errors import RayServiceError

from .connect import NO_SUCH_SERVICE, UNREACHABLE, add_service_arguments, connect


def configure(parser: argparse.ArgumentParser) -> None:
    add_service_arguments(parser)
    parser.add_argument("--port", type=_port, default=8265, help="on 127.0.0.1; 0 picks a free one (default: 8265)")
    parser.add_argument("--print-token", action="store_true", help="print the token, for a dashboard Ingress, and exit")


def run(arguments: argparse.Namespace) -> int:
    from rayservice.state.errors import ClusterError
    from rayservice.status.read import NoSuchService

    try:
        return _run(arguments)
    except (ClusterError, NoSuchService) as error:
        print(f"rayservice: {error}", file=sys.stderr)
        return NO_SUCH_SERVICE if isinstance(error, NoSuchService) else UNREACHABLE


def _run(arguments: argparse.Namespace) -> int:
    from rayservice.clients.kube.tunnel import Tunnel
    from rayservice.clients.ray.client import RayClient
    from rayservice.model.ports import DASHBOARD_PORT_NAME
    from rayservice.state import names
    from rayservice.state.errors import PodUnreachable
    from rayservice.state.observations import Pod
    from rayservice.status.read import NoSuchService

    from .dashboard_proxy import DashboardProxy

    cluster, shown = connect(arguments), None
    ray = RayClient(cluster)

    def active_head() -> Pod:
        if (record := cluster.record()) is None:
            raise NoSuchService(cluster)
        pods = cluster.pods(names.head_selector(record.active))
        if not (heads := [pod for pod in pods if pod.running and not pod.terminating]):
            raise PodUnreachable(f"{cluster.service} has no running head. See `rayservice status {cluster.service}`.")
        return heads[0]

    def reach() -> tuple[Tunnel, dict[str, str]]:
        nonlocal shown
        head = active_head()
        if head.generation != shown:
            shown = head.generation
            print(f"Forwarding to {head.generation}.", flush=True)
        headers = ray.dashboard_headers(head)
        return ray.tunnel(head, head.ports[DASHBOARD_PORT_NAME]), headers

    token = ray.dashboard_headers(active_head()).get("Authorization")
    if arguments.print_token:
        if token is None:
            raise RayServiceError(f"{cluster.service} runs without auth, so there is no token.")
        print(token.removeprefix("Bearer "))
        return 0
    try:
        proxy = DashboardProxy(arguments.port, reach)
    except OSError as error:
        raise RayServiceError(f"Cannot listen on port {arguments.port}: {error.strerror}. Try --port 0.") from None
    with proxy:
        print(f"The dashboard of {cluster.service} is at http://127.0.0.1:{proxy.port} until Ctrl-C.", flush=True)
        proxy.serve_forever()
    return 0


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("expected a number from 0 to 65535")
    return int(text)
