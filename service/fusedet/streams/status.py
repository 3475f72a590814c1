"""What a stream reports about itself. It never includes the source."""

from bisect import bisect_left
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

DELAY_BOUNDS = (0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.2, 0.35, 0.5, 1, 3, 10)
State = Literal["waiting", "connecting", "live", "reconnecting", "ended", "elsewhere"]


class StreamStatus(BaseModel):
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    name: str
    state: State = "waiting"
    error: str | None = Field(default=None, description="Why it is reconnecting or waiting.")
    model: str | None = None
    track: bool
    shard: int
    shape: tuple[int, int] | None = Field(
        default=None, description="The last frame's height and width."
    )
    decoder: Literal["nvdec", "cpu"] | None = Field(
        default=None, description="What decoded the last frame."
    )
    fps: float = Field(default=0, description="Events a second, over the last 5 seconds.")
    delay: float | None = Field(
        default=None, description="Seconds from the last frame to its event."
    )
    frames: int = Field(default=0, description="Frames that have had an event.")
    dropped: int = Field(default=0, description="Frames that were left out in order to keep up.")
    reconnections: int = 0


class StreamReport(StreamStatus):
    """With what only the metrics show."""

    delay_counts: list[int] = [0] * (len(DELAY_BOUNDS) + 1)
    delay_sum: float = 0

    def count_frame(self, delay: float) -> None:
        self.frames += 1
        self.delay = round(delay, 4)
        self.delay_counts[bisect_left(DELAY_BOUNDS, delay)] += 1
        self.delay_sum += delay
