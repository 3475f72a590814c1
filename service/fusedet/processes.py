"""Starts fresh Python processes that cannot outlive this one."""

import ctypes
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from fusedet.errors import FusedetError
from fusedet.logs import configure_logs, current_style

_PR_SET_PDEATHSIG = 1
# With this process's import path: `python -m` would import from the working directory.
_START = f"import sys; sys.path[0] = sys.argv[1]; from {__name__} import _run; _run(*sys.argv[2:])"


def start_child(
    function: str,
    *arguments: object,
    descriptors: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """`function` is `module:name`, so that this process need not import it.

    Linux ends the child when the calling thread ends, so call this from the main one.
    """
    child = subprocess.Popen(
        [sys.executable, "-c", _START, sys.path[0], function, str(os.getpid())],
        stdin=subprocess.PIPE,  # Arguments may hold API keys, which `ps` must not show.
        pass_fds=descriptors,
        env={**os.environ, **(variables or {})},
        start_new_session=True,  # Ctrl-C is for the parent.
    )
    assert child.stdin
    try:
        with child.stdin:
            pickle.dump((current_style(), arguments), child.stdin)
    except BrokenPipeError:
        pass  # The caller learns of the child's end as it would of any other.
    return child


def call_in_child(purpose: str, function: str, *arguments: object) -> Any:
    """For work whose libraries, memory or crashes must stay out of this process."""
    reading, writing = os.pipe()
    child = start_child(f"{__name__}:_answer", writing, function, arguments, descriptors=[writing])
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    status = child.wait()
    if not answer:
        raise FusedetError(f"The process that {purpose} {describe_exit(status)}.")
    result = pickle.loads(answer)
    if isinstance(result, FusedetError):
        raise result
    return result


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed; if memory ran out, give fusedet more"
    if status < 0:
        return f"ended with the signal {signal.strsignal(-status)}"
    return f"ended with status {status}"


def _answer(pipe: int, function: str, arguments: tuple[object, ...]) -> None:
    try:
        result = pkgutil.resolve_name(function)(*arguments)
    except FusedetError as error:
        result = error
    with open(pipe, "wb") as file:
        pickle.dump(result, file)


def _run(function: str, parent: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent):
        return
    # Service managers signal every process at once, and the parent stops them in order.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    style, arguments = pickle.load(sys.stdin.buffer)
    configure_logs(style)
    pkgutil.resolve_name(function)(*arguments)
