"""Tracebacks that are safe to log."""

import linecache
import traceback


def format_redacted_traceback(error: BaseException) -> str:
    """Format every frame of `error` and of the exceptions chained to it, oldest first.

    Frames are named by module and exceptions by type. File paths and exception messages are
    omitted, because they can contain a user's or a patient's name.
    """
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return "\n\nThat led to:\n".join(map(_format_exception, reversed(chain)))


def _format_exception(error: BaseException) -> str:
    lines = ["Traceback (most recent call last):"]
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        module, code = frame.f_globals.get("__name__"), frame.f_code
        lines.append(f"  Module {module}, line {line_number}, in {code.co_qualname}")
        lines.append(f"    {linecache.getline(code.co_filename, line_number).strip()}")
    return "\n".join([*lines, type(error).__name__])
