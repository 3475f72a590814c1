"""Ultralytics' own `track` on some cameras: ultralytics_tracking.py WEIGHTS CAMERAS.streams

It prints "ready" once it is tracking, and then its count of frames for each line on its input.
"""

import os
import sys
import threading

from ultralytics import YOLO

weights, cameras = sys.argv[1:]
options = {"quantize": 16, "device": 0} if weights.endswith(".pt") else {"device": "cpu"}
results = YOLO(weights, task="detect").track(
    cameras, stream=True, tracker="bytetrack.yaml", verbose=False, **options
)
next(results)
count = 0


def answer() -> None:
    print("ready", flush=True)
    for _ in sys.stdin:
        print(count, flush=True)
    os._exit(0)


threading.Thread(target=answer, daemon=True).start()
for _ in results:
    count += 1
