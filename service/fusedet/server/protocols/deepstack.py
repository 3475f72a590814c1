"""DeepStack's detection routes, as Frigate and Home Assistant call them."""

import re
import time
from contextlib import ExitStack

import orjson
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from fusedet.core.errors import Refusal
from fusedet.pipeline.pipeline import detect_all
from fusedet.pipeline.registry import query_fields
from fusedet.server.http.admission import Share
from fusedet.server.http.api_keys import unauthorized
from fusedet.server.http.bodies import Upload
from fusedet.server.http.context import Exchange, Reader
from fusedet.server.http.inference import Service
from fusedet.spec.model import Fraction
from fusedet.tasks.params import choose

DEEPSTACK_PATH = re.compile(r"/v1/vision/(?:detection|custom/[^/]+)")
_PART = "image"


class _Asked(BaseModel):
    min_confidence: Fraction = 0.4


def add_deepstack_routes(app: FastAPI, service: Service) -> None:
    @app.post("/v1/vision/detection", include_in_schema=False)
    @app.post("/v1/vision/custom/{model}", include_in_schema=False)
    async def detection(request: Request) -> Response:
        start, scope, upload = time.monotonic(), request.scope, None
        with ExitStack() as shares:
            if not service.keys.admit(scope["state"]["headers"]):
                reader = Reader(service, scope, request.receive, Share(service.strangers, 0))
                shares.enter_context(reader.share)
                upload = await _read_with_key(service, reader)
            name = request.path_params.get("model")
            exchange = Exchange(service, scope, request.receive, name, "detect")
            shares.enter_context(exchange.share)
            upload, model = upload or await exchange.read_upload(_PART), exchange.model
            if len(upload.images) > 1:
                raise Refusal("too_many_images", "This route takes one image. Send one.")
            # As in DeepStack, other fields are ignored, and an empty one is not given.
            least = dict([*query_fields(exchange.query), *upload.fields]).get("min_confidence")
            conf = choose(
                _Asked, {}, {"min_confidence": None if least == "" else least}
            ).min_confidence
            wish = model.wish(
                b"", [("conf", conf), ("max_det", service.settings.deepstack_max_predictions)]
            )
            with exchange.running(1):
                (found,) = await detect_all(service, upload.images, model, wish)
        predictions = [
            {
                "label": model.spec.class_names[int(kind)],
                "confidence": round(confidence, 5),
                **dict(zip(("x_min", "y_min", "x_max", "y_max"), map(round, box), strict=True)),
            }
            for *box, confidence, kind in found.rows.tolist()
        ]
        duration = round((time.monotonic() - start) * 1000)
        reply = {"success": True, "predictions": predictions, "duration": duration}
        return Response(orjson.dumps(reply), media_type="application/json")


async def _read_with_key(service: Service, reader: Reader) -> Upload:
    upload = await reader.read_upload(_PART)
    key = str(dict(upload.fields).get("api_key", ""))
    if not service.keys.admit({}, key.encode(errors="replace")):
        raise unauthorized()
    return upload
