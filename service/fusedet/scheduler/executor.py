"""What the pipeline needs in order to run jobs, wherever the workers are."""

from collections.abc import Sequence
from typing import Protocol

from fusedet.runtime.jobs import Job, JobOutput
from fusedet.vision.jpeg import PlainJpeg


class Executor(Protocol):
    def takes_jpeg(self, jpeg: PlainJpeg, file: bytes) -> bool:
        """Whether the workers will decode this file, whose header is `jpeg`."""

    async def submit(self, jobs: Sequence[Job]) -> list[JobOutput]:
        """Runs jobs that have the same parameters. The outputs are in their order."""
