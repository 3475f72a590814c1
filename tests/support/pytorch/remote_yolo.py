"""Prints what Ultralytics finds through each server: remote_yolo.py PHOTO URL..."""

import json
import os
import sys

os.environ["YOLO_AUTOINSTALL"] = "false"
import tritonclient.grpc  # noqa: F401
from ultralytics import YOLO

answers = [YOLO(url, task="detect")(sys.argv[1])[0].summary() for url in sys.argv[2:]]
print(json.dumps(answers))
