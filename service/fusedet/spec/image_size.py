"""What a user may give as `imgsz`."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Rect:
    """Asks for an input whose shape follows each image's, as Ultralytics' `rect` does."""

    longer_side: int | None = None  # None is the export's own

    def __str__(self) -> str:
        return f"rect:{self.longer_side}" if self.longer_side else "rect"


ImageSize = tuple[int, int] | Rect


def parse_rect(text: str) -> Rect | None:
    """Reads "rect" or "rect:960". Any other text gives None."""
    found = re.fullmatch(r"rect(?:\s*:\s*([1-9][0-9]{0,3}))?", text.strip().lower())
    return Rect(int(found[1]) if found[1] else None) if found else None
