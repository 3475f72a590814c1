"""Counts the objects that cross a line in a camera's picture.

The stream needs `track = true`. For a line from (320, 0) to (320, 360):

    pip install supervision
    python count_crossings.py http://127.0.0.1:8000 door 320 0 320 360
"""

import argparse
import os

import supervision as sv

import fusedet


def main() -> None:
    parser = argparse.ArgumentParser(description="Counts the objects that cross a line.")
    parser.add_argument("url")
    parser.add_argument("stream")
    for name in ("x1", "y1", "x2", "y2"):
        parser.add_argument(name, type=float)
    given = parser.parse_args()
    line = sv.LineZone(sv.Point(given.x1, given.y1), sv.Point(given.x2, given.y2))
    with fusedet.Client(given.url, api_key=os.getenv("FUSEDET_API_KEY")) as client:
        for event in client.events(given.stream):
            if event.detections.track_ids is None:
                parser.error(f"{given.stream} is not tracked. Add `track = true` to its table.")
            went_in, went_out = line.trigger(event.detections.to_supervision())
            if went_in.any() or went_out.any():
                print(f"{event.time:.1f} s: {line.in_count} in, {line.out_count} out", flush=True)


if __name__ == "__main__":
    main()
