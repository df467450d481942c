"""The entry point. A command is imported only when it runs, which keeps `--help` fast."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import cast

from AbdoSegLib.cli.arguments import build_parser
from AbdoSegLib.errors import InputError
from AbdoSegLib.runtime.tracebacks import format_redacted_traceback

INPUT_ERROR_STATUS = 2
INTERRUPTED_STATUS = 130

logger = logging.getLogger(__name__)


def run_program() -> None:
    """Run `main` with process-wide settings, and exit with its status."""
    # SIGTERM then removes partial files, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A character that the console cannot encode must not fail the run.
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    # numpy's matrices are small here, and its idle threads would spin on the network's cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Garbage collection over the libraries' many objects slows both startup and exit.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        import_module(f"AbdoSegLib.cli.{arguments.module}").run(arguments)
    except InputError as error:
        logger.debug("The command failed.\n%s", format_redacted_traceback(error))
        print(f"abdoseg: {error}", file=sys.stderr)
        return INPUT_ERROR_STATUS
    except KeyboardInterrupt:
        print("abdoseg: Interrupted.", file=sys.stderr)
        return INTERRUPTED_STATUS
    return 0
