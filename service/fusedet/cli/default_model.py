"""Chooses the model for a bare `make serve`: the given one, or DETR if its download fails.

This is the only place where one model stands in for another.
"""

import sys

from fusedet.core.errors import DownloadError, FusedetError
from fusedet.core.logs import LogStyle, configure_logs
from fusedet.repository.downloads import DETR
from fusedet.repository.models import open_model


def choose(preferred: str) -> str:
    try:
        open_model(preferred)
    except DownloadError as error:
        print(
            f"\n{error}\n\nYOLO11n cannot be downloaded, so DETR ResNet-50 is served instead. "
            "It is slower, and under Apache-2.0.\n",
            file=sys.stderr,
        )
        return DETR
    except FusedetError:
        pass  # `fusedet serve` reports it.
    return preferred


if __name__ == "__main__":
    configure_logs(LogStyle())
    print(choose(sys.argv[1]))
