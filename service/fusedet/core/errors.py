"""Errors whose messages are written for users: each names its cause and the fix."""

import reprlib
from collections.abc import Callable
from typing import Any, TypeVar

INSTALL_GPU_PACKAGES = (
    'Run pip install "fusedet[gpu]", or with a driver older than 580, "fusedet[gpu-cu12]".'
)
IMAGE_ERROR_CODES = {"unreadable_file", "no_image", "not_an_image", "damaged_image"}
IMAGE_ERROR_CODES |= {"image_too_large", "body_too_large"}
_Result = TypeVar("_Result")


class FusedetError(Exception):
    """An error that is shown to the user without a traceback."""


class ModelError(FusedetError):
    """A model file or folder cannot be used."""


class WrongFamily(ModelError):
    """The model does not belong to the model family that was tried. Another may accept it."""

    what: str | None = None  # what it seems to be instead


class DownloadError(ModelError):
    """A file could not be fetched, or is not the published one."""


class GpuError(FusedetError):
    """CUDA, TensorRT or the plugin library is missing or has failed."""


class BuildFailed(GpuError):
    """TensorRT made no usable engine, though it may with another recipe or precision."""


class WrongResults(BuildFailed):
    """An engine disagrees with the CPU."""


class NvdecError(Exception):
    """The GPU cannot decode a video, though the CPU may. The message follows a "since"."""

    def __init__(self, cause: str, is_lasting: bool = False) -> None:
        super().__init__(cause)
        self.is_lasting = is_lasting  # whether a later try would fail too


class BadVideo(Exception):
    """A video cannot be read, or is damaged. The message is written for users."""


class ChildExited(FusedetError):
    """A child process ended before it answered."""


class Refusal(FusedetError):
    """A request that is not answered with results. `code` is stable, for programs to read."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return Refusal, (self.code, str(self))


def quoted(text: object) -> str:
    """Quotes, escapes and shortens a user's text for an error message."""
    shown = repr(text) if isinstance(text, str) else reprlib.repr(text)  # which limits the depth
    return shown if len(shown) <= 80 else f"{shown[:77]}..."


def or_refusal(work: Callable[..., _Result], *arguments: Any) -> _Result | Refusal:
    """Calls `work`. A Refusal that concerns only one image is returned instead of raised."""
    try:
        return work(*arguments)
    except Refusal as error:
        if error.code not in IMAGE_ERROR_CODES:
            raise
        # A copy, since the traceback would keep the image in memory.
        return Refusal(error.code, str(error))


def raise_if_refused(outcome: _Result | Refusal) -> _Result:
    if isinstance(outcome, Refusal):
        # A copy, or the traceback would refer to a frame that refers to the error.
        raise Refusal(outcome.code, str(outcome))
    return outcome
