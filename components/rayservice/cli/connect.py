"""What the commands that look at one service in a cluster share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rayservice.clients.kube.client import KubeClient

UNREACHABLE = 3
NO_SUCH_SERVICE = 4
_API_TIMEOUT = 2


def add_service_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", type=service_name, help="the service")
    parser.add_argument("-n", "--namespace", type=_namespace, help="by default the context's")
    parser.add_argument("--context", help="of the kubeconfig; by default the current one")
    parser.add_argument("--kubeconfig", metavar="FILE", help="by default $KUBECONFIG, or ~/.kube/config")


def connect(arguments: argparse.Namespace) -> "KubeClient":
    from rayservice.clients.kube.api import Api
    from rayservice.clients.kube.client import KubeClient
    from rayservice.clients.kube.credentials import Connection

    api = Api(Connection(kubeconfig=arguments.kubeconfig, context=arguments.context), _API_TIMEOUT)
    return KubeClient(api, arguments.namespace or api.default_namespace, arguments.name)


def interval(text: str) -> float:
    from rayservice.model.units import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not 0 < seconds <= 86400:
        raise argparse.ArgumentTypeError("expected more than 0s, and at most 24h")
    return seconds


def service_name(text: str) -> str:
    from rayservice.model.fields import check_name

    try:
        return check_name(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _namespace(text: str) -> str:
    from pydantic import TypeAdapter, ValidationError

    from rayservice.model.fields import DnsLabel

    try:
        return TypeAdapter(DnsLabel).validate_python(text)
    except ValidationError:
        raise argparse.ArgumentTypeError("expected lower-case letters, digits and '-'") from None
