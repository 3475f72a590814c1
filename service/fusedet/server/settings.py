"""How the HTTP side behaves. The options of `fusedet serve` describe each."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int
    http_processes: int
    decode_threads: int  # in each process
    max_queue: int
    max_body_mb: float
    max_megapixels: float
    max_images: int
    max_tiles: int
    deepstack_max_predictions: int
    shared_memory_mb: int
    request_timeout: float
    upload_timeout: float
    idle_timeout: float
    max_connection_age: float
    hang_timeout: float
    access_log: bool
    api_keys: tuple[str, ...] = field(repr=False)

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * 1e6)

    @property
    def max_pixels(self) -> int:
        return int(self.max_megapixels * 1e6)
