"""Show a service's status. Exits with 0 if it is healthy, 1 if not, 3 if it is out of reach, 4 if there is none."""

import argparse
import json
import sys
import time
from datetime import datetime

from .connect import NO_SUCH_SERVICE, UNREACHABLE, add_service_arguments, connect, interval
from .report import show


def configure(parser: argparse.ArgumentParser) -> None:
    add_service_arguments(parser)
    parser.add_argument(
        "--json", action="store_true", help="as the stack output, plus counts; with --watch, one line each"
    )
    parser.add_argument("--watch", action="store_true", help="show it again whenever it changes, until Ctrl-C")
    parser.add_argument("--interval", type=interval, default=2.0, help="between the looks of --watch (default: 2s)")


def run(arguments: argparse.Namespace) -> int:
    from rayservice.state.errors import ClusterError
    from rayservice.status.read import NoSuchService, read_status
    from rayservice.status.report import is_healthy
    from rayservice.status.tree import tree

    cluster, shown = None, None
    while True:
        try:
            cluster = cluster or connect(arguments)
            status = read_status(cluster, with_counts=True)
        except (ClusterError, NoSuchService) as error:
            code = NO_SUCH_SERVICE if isinstance(error, NoSuchService) else UNREACHABLE
            text, stream = f"rayservice: {error}", sys.stderr
        else:
            code, stream = int(not is_healthy(status)), sys.stdout
            if arguments.json:
                text = json.dumps(status, indent=None if arguments.watch else 2)
            else:
                text = tree(f"{cluster.namespace}/{cluster.service}", status)
        if text != shown:
            heading = f"\n{datetime.now():%H:%M:%S}\n" if arguments.watch and not arguments.json else ""
            if not show(heading + text, stream):
                return code
            shown = text
        if not arguments.watch or cluster is None:
            return code
        time.sleep(arguments.interval)
