"""Starts fresh Python processes that cannot outlive this one."""

import ctypes
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusedet.core.errors import ChildExited, FusedetError
from fusedet.core.logs import configure_logs, current_style

_PR_SET_PDEATHSIG = 1
# The child gets this process's import path. `python -m` would import from the working directory.
_START = f"import sys; sys.path[0] = sys.argv[1]; from {__name__} import _run; _run(*sys.argv[2:])"


def start_child(
    function: str,
    *arguments: object,
    descriptors: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    """Starts `function`, given as `module:name` so that this process need not import it.

    Linux kills the child when the calling thread ends, so call this from the main thread.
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
        pass  # The child has already exited, which the caller sees from its exit status.
    return child


def call_in_child(
    purpose: str, function: str, *arguments: object, progress: Callable[[str], None] | None = None
) -> Any:
    """Calls `function` in a child process, which isolates its libraries, memory and crashes.

    If `progress` is given, the function gets a `progress` argument whose calls are forwarded to it.
    """
    reading, writing = os.pipe()
    call = function, arguments, bool(progress)
    child = start_child(f"{__name__}:_answer", writing, *call, descriptors=[writing])
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            while isinstance(result := pickle.load(pipe), _Progress):
                assert progress
                progress(result)
    except (EOFError, pickle.UnpicklingError):
        raise ChildExited(f"The process that {purpose} {describe_exit(child.wait())}.") from None
    except BaseException:
        child.kill()
        raise
    finally:
        child.wait()
    if isinstance(result, FusedetError):
        raise result
    return result


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed; if memory ran out, give fusedet more"
    if status < 0:
        return f"ended with the signal {signal.strsignal(-status)}"
    return f"ended with status {status}"


class _Progress(str):
    pass


def _answer(pipe: int, function: str, arguments: tuple[object, ...], has_progress: bool) -> None:
    with open(pipe, "wb") as file:

        def send(message: object) -> None:
            file.write(pickle.dumps(message))
            file.flush()

        keywords = {"progress": lambda text: send(_Progress(text))} if has_progress else {}
        try:
            send(pkgutil.resolve_name(function)(*arguments, **keywords))
        except FusedetError as error:
            send(error)


def _run(function: str, parent: str) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent):
        return
    # Service managers signal every process at once, and the parent stops them in order.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    style, arguments = pickle.load(sys.stdin.buffer)
    configure_logs(style)
    pkgutil.resolve_name(function)(*arguments)
