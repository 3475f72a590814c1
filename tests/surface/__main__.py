"""`python -m tests.surface` records deliberate additions to the public surface in added.txt."""

import tempfile
from pathlib import Path

from tests.surface.snapshot import ADDED, RELEASED, collect, stored

with tempfile.TemporaryDirectory() as folder:
    new = collect(Path(folder)) - stored(RELEASED) - stored(ADDED)
# It never drops a line, so that recording an addition cannot hide a loss.
ADDED.write_text("".join(f"{line}\n" for line in sorted(stored(ADDED) | new)), "utf-8")
print(*sorted(new), f"Recorded {len(new)} new lines in {ADDED}.", sep="\n")
