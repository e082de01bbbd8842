"""Show what a service's applications log, merged from its pods, or the logs of its last failed release."""

import argparse
import os
import sys

from .connect import NO_SUCH_SERVICE, UNREACHABLE, add_service_arguments, connect, interval

LEVELS = ("debug", "info", "warning", "error", "critical")
_DEFAULT_TAIL = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    add_service_arguments(parser)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("-f", "--follow", action="store_true", help="go on, through updates, until Ctrl-C")
    source.add_argument("--failed", action="store_true", help="the last failed release's, whose pods may be gone")
    parser.add_argument("--application", metavar="NAME", help="only this application's")
    parser.add_argument("--deployment", metavar="NAME", help="only this deployment's")
    parser.add_argument("--replica", metavar="ID", help="only this replica's")
    parser.add_argument("--pod", metavar="NAME", help="only this pod's")
    parser.add_argument("--generation", metavar="NAME", help="only this generation's; also `active` or `standby`")
    parser.add_argument("--level", type=str.lower, choices=LEVELS, help="only this level and above")
    parser.add_argument("--grep", metavar="TEXT", help="only those whose message, route or request id has this text")
    parser.add_argument("--since", metavar="DURATION", type=interval, help="only the last 10m, or the like, up to 24h")
    parser.add_argument("--tail", metavar="N", type=_count, default=_DEFAULT_TAIL, help="the last N (default: 1000)")
    parser.add_argument("--all", action="store_true", help="also what `ray start` and the agent print")
    parser.add_argument("--json", action="store_true", help="one JSON object a line")


def run(arguments: argparse.Namespace) -> int:
    from rayservice.state.errors import ClusterError

    from .logs_reader import show_failed, show_live

    try:
        cluster = connect(arguments)
        if cluster.record() is None:
            print(f"rayservice: namespace {cluster.namespace} has no service {cluster.service}.", file=sys.stderr)
            return NO_SUCH_SERVICE
        (show_failed if arguments.failed else show_live)(cluster, arguments)
    except ClusterError as error:
        print(f"rayservice: {error}", file=sys.stderr)
        return UNREACHABLE
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise argparse.ArgumentTypeError("expected a number of events, 0 or more")
    return int(text)
