"""Forking, as Gunicorn, Celery and multiprocessing do."""

import subprocess
import sys

from tests.support.server import Server, environment

_WITH_A_CLIENT = """
import multiprocessing, sys, numpy as np, fusedet
client = fusedet.Client(sys.argv[1])
def height_found(height):
    return client.detect(np.zeros((height, 8, 3), np.uint8)).shape[0]
height_found(8)
with multiprocessing.get_context("fork").Pool(4) as pool:
    print(pool.map(height_found, range(1, 81), 1), height_found(99))
"""
_WITH_A_DETECTOR = """
import os, sys, numpy as np, fusedet
picture = np.zeros((8, 8, 3), np.uint8)
with fusedet.Detector(sys.argv[1], backend="cpu") as detector:
    detector.detect(picture)
    if os.fork():
        print("status", os.wait()[1], detector.detect(picture).shape)
    else:
        for call in (detector.detect, lambda image: list(detector.detect_many([image]))):
            try:
                call(picture)
            except fusedet.FusedetError as error:
                print(error)
        detector = fusedet.Detector(sys.argv[1], backend="cpu")
        print("its own", detector.detect(picture).shape)
"""


def run(script, argument):
    command = [sys.executable, "-c", script, argument]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_child_of_a_client_gets_its_own_answers(tiny):
    with Server("--model", tiny, "--backend", "cpu") as server:
        assert run(_WITH_A_CLIENT, server.url) == f"{list(range(1, 81))} 99\n"


def test_a_detector_refuses_in_the_child_and_goes_on_in_the_parent(tiny):
    said = run(_WITH_A_DETECTOR, tiny)
    assert said.count("cannot be used after a fork") == 2
    assert "its own (8, 8)" in said and "status 0 (8, 8)" in said
