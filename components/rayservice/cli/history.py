"""List a service's revisions and failed attempts. Exits with 3 if it is out of reach, 4 if there is none."""

import argparse
import json
import sys
from pathlib import Path

from rayservice.model.errors import RayServiceError

from .connect import NO_SUCH_SERVICE, UNREACHABLE, add_service_arguments, connect
from .report import show


def configure(parser: argparse.ArgumentParser) -> None:
    add_service_arguments(parser)
    parser.add_argument("--json", action="store_true", help="as a list, oldest first")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a self-contained page with a timeline")


def run(arguments: argparse.Namespace) -> int:
    from rayservice.clients.kube.archive import Archive
    from rayservice.state.errors import ClusterError
    from rayservice.status.history import attempts, listing
    from rayservice.status.page import page
    from rayservice.status.read import NoSuchService

    try:
        cluster = connect(arguments)
        if (record := cluster.record()) is None:
            raise NoSuchService(cluster)
        found = attempts(Archive(cluster).history(), record)
    except (ClusterError, NoSuchService) as error:
        print(f"rayservice: {error}", file=sys.stderr)
        return NO_SUCH_SERVICE if isinstance(error, NoSuchService) else UNREACHABLE
    name = f"{cluster.namespace}/{cluster.service}"
    if arguments.html:
        try:
            arguments.html.write_text(page(name, found), "utf-8")
        except OSError as error:
            raise RayServiceError(f"cannot write {arguments.html}: {error.strerror}") from None
    if arguments.json:
        show(json.dumps(found, indent=2))
    else:
        show(f"wrote {arguments.html}" if arguments.html else listing(name, found))
    return 0
