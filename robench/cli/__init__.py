"""The command line. Nothing heavy is imported until the settings are known to be good."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from robench.cli.usage import parse
from robench.spec.errors import RobenchError


class _Terminated(KeyboardInterrupt):
    pass


def main() -> NoReturn:
    def terminate(*_: object) -> NoReturn:
        raise _Terminated

    signal.signal(signal.SIGTERM, terminate)
    # Imports make many objects that live to the end. Scanning them slows a short command.
    gc.set_threshold(100_000)
    try:
        status = run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`. Python would flush once more at the end.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + 13  # what SIGPIPE would give
    gc.freeze()
    sys.exit(status)


def run(argv: Sequence[str]) -> int:
    try:
        invocation = parse(argv)
        if invocation.command == "report":
            from robench.cli.reporting import report

            return report(invocation.arguments)
        from robench.cli.launch import launch

        return launch(invocation)
    except RobenchError as error:
        print(f"robench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(
            "\nrobench: stopped. Finished work is kept: repeat the command to go on.",
            file=sys.stderr,
        )
        return 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)
