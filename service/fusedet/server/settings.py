"""The server's settings. `fusedet serve` makes an option of each field that has a description."""

from typing import Annotated

from pydantic import AllowInfNan, BaseModel, ConfigDict, Field

from fusedet.spec.params import MAX_DETECTIONS
from fusedet.vision.limits import MAX_MEGAPIXELS, MAX_TILES

_Count = Annotated[int, Field(ge=1)]
_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class ServerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: str = Field("127.0.0.1", description="0.0.0.0 listens on every interface.")
    port: int
    http_processes: _Count = Field(description="By default from the usable cores and GPUs.")
    decode_threads: _Count  # in each HTTP process
    stream_processes: int = 0
    max_queue: _Count = Field(
        description="Images held at once: by default 1024 for each GPU, 32 on the CPU."
    )
    max_body_mb: _Amount = Field(50, description="For a request.")
    max_megapixels: _Amount = Field(MAX_MEGAPIXELS, description="For an image.")
    max_images: _Count = Field(64, description="For a request.")
    max_tiles: int = Field(MAX_TILES, ge=1, le=1024, description="For an image.")
    deepstack_max_predictions: int = Field(
        20, ge=1, le=MAX_DETECTIONS, description="Frigate breaks above 20."
    )
    shared_memory_mb: _Count = Field(32, description="For each HTTP or stream process.")
    request_timeout: _Amount = Field(30, description="Seconds from upload to answer.")
    upload_timeout: _Amount = Field(30, description="Seconds for a body to arrive.")
    idle_timeout: _Amount = Field(75, description="Seconds between a connection's requests.")
    max_connection_age: float = Field(
        300, ge=0, allow_inf_nan=False, description="Seconds; 0 for no limit."
    )
    hang_timeout: Annotated[float, AllowInfNan()] = Field(
        20, ge=1, description="Seconds until a stuck process is replaced."
    )
    grpc_port: int | None
    cors_origins: tuple[str, ...]
    trace_endpoint: str | None
    default_model: str | None
    keep_going: bool
    watch: bool
    access_log: bool
    needs_key: bool  # The keys themselves may change, so the supervisor sends them.
    admin_key: str | None = Field(repr=False)
    model_paths: tuple[str, ...]  # as --model gave them

    @property
    def metric_slots(self) -> int:
        """The HTTP processes come first."""
        return self.http_processes + self.stream_processes

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * 1e6)

    @property
    def max_pixels(self) -> int:
        return int(self.max_megapixels * 1e6)
