"""FastAPI around the baseline in NAME_detector.py: serving.py NAME MODEL PORT PROCESSES"""

import importlib
import os
import socket
import sys

import cv2
import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse


def create_app(name: str, model: str) -> FastAPI:
    detector = importlib.import_module(f"benchmarks.baselines.{name}_detector").Detector(model)

    def boxes(pixels: np.ndarray) -> list[dict]:
        return [
            {"class": int(kind), "confidence": confidence, "box": box}
            for *box, confidence, kind in detector.detect(pixels)
        ]

    results = getattr(detector, "results", boxes)
    results(np.zeros((480, 640, 3), np.uint8))
    app = FastAPI()

    @app.post("/v1/detect")
    async def detect(request: Request) -> JSONResponse:
        pixels = cv2.imdecode(np.frombuffer(await request.body(), np.uint8), cv2.IMREAD_COLOR)
        reply = {"images": [{"shape": pixels.shape[:2], "results": results(pixels)}]}
        return JSONResponse(
            reply, headers={"x-request-id": request.headers.get("x-request-id", "")}
        )

    @app.get("/readyz")
    async def ready() -> int:
        return os.getpid()

    return app


def main(name: str, model: str, port: str, processes: str) -> None:
    for _ in range(int(processes) - 1):
        if not os.fork():
            break
    if int(processes) > 1:
        cv2.setNumThreads(0)
    config = uvicorn.Config(create_app(name, model), log_level="warning")
    # A socket for each process spreads connections better than uvicorn's --workers does.
    listener = socket.create_server(("127.0.0.1", int(port)), reuse_port=True, backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
