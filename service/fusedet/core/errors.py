"""Errors whose messages are written for users: each names its cause and the fix."""

import reprlib

INSTALL_GPU_PACKAGES = (
    'Run pip install "fusedet[gpu]", or with a driver older than 580, "fusedet[gpu-cu12]".'
)


class FusedetError(Exception):
    """Shown without a traceback."""


class ModelError(FusedetError):
    """A model file or folder cannot be used."""


class DownloadError(ModelError):
    """A file could not be fetched, or is not the published one."""


class GpuError(FusedetError):
    """CUDA, TensorRT or the plugin library is missing or has failed."""


class BuildFailed(GpuError):
    """TensorRT made no usable engine, though it may with another recipe or precision."""


class WrongResults(BuildFailed):
    """An engine disagrees with the CPU."""


class ChildEnded(FusedetError):
    """A process ended before it answered."""


class Refusal(FusedetError):
    """A request that is not answered with results. `code` is stable, for programs to read."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return Refusal, (self.code, str(self))


def quoted(text: object) -> str:
    """A user's text, short and escaped, for a message."""
    shown = repr(text) if isinstance(text, str) else reprlib.repr(text)  # which limits the depth
    return shown if len(shown) <= 80 else f"{shown[:77]}..."
