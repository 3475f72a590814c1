"""DeepStack's detection routes, as Frigate and Home Assistant call them."""

import time
from collections.abc import Iterator

from pydantic import BaseModel
from starlette.responses import Response

from fusedet.core.errors import Refusal
from fusedet.server.http.admission import Admission
from fusedet.server.http.api_keys import ApiKeys, unauthorized
from fusedet.server.http.bodies import Upload
from fusedet.server.http.context import RequestContext, query_fields
from fusedet.server.http.endpoint import Endpoint, JsonResponse, WireProtocol, error_response
from fusedet.server.http.inference import Inference
from fusedet.server.settings import ServerSettings
from fusedet.server.status_codes import STATUSES
from fusedet.spec.params import Fraction
from fusedet.tasks.detect import DetectTask
from fusedet.tasks.params import validate

_PART = "image"


class _DeepStackParams(BaseModel):
    min_confidence: Fraction = 0.4


class DeepStack(WireProtocol):
    error_prefix = "/v1/vision"

    def __init__(self, inference: Inference, settings: ServerSettings, keys: ApiKeys) -> None:
        self._inference, self._max_det = inference, settings.deepstack_max_predictions
        # A body that may hold its API key is read within limits of its own.
        self._keys, self._unauthenticated = keys, Admission(settings, set())

    def endpoints(self) -> Iterator[Endpoint]:
        for path in "/v1/vision/detection", "/v1/vision/custom/{name}":
            yield Endpoint("POST", path, self._detect, needs_key_header=False)

    @staticmethod
    def error_response(refusal: Refusal) -> Response:
        status = STATUSES[refusal.code]
        body = {"success": False, "error": str(refusal)}
        return error_response(body, 400 if status == 415 else status)

    async def _detect(self, request: RequestContext) -> Response:
        start = time.monotonic()
        upload = None if self._keys.admit(request.headers) else await self._read_with_key(request)
        model = self._inference.admit(request, request.path_params.get("name"), DetectTask)
        upload = upload or await request.read_upload(_PART)
        if len(upload.images) > 1:
            raise Refusal("too_many_images", "This route takes one image. Send one.")
        # As in DeepStack, other fields are ignored, and an empty one is not given.
        conf = dict([*query_fields(request.query), *upload.fields]).get("min_confidence")
        own = validate(_DeepStackParams, {}, {} if conf in (None, "") else {"min_confidence": conf})
        fields = {"conf": own.min_confidence, "max_det": self._max_det, "masks": "none"}
        params = model.resolve(fields.items())
        with request.running(1):
            exact = params._replace(rounded=False)
            (found,) = await self._inference.predict(model, upload.images, exact)
        predictions = [
            {
                "label": name,
                "confidence": round(confidence, 5),
                **dict(zip(("x_min", "y_min", "x_max", "y_max"), map(round, box), strict=True)),
            }
            for _, name, confidence, box in found.result
        ]
        duration = round((time.monotonic() - start) * 1000)
        return JsonResponse({"success": True, "predictions": predictions, "duration": duration})

    async def _read_with_key(self, request: RequestContext) -> Upload:
        request.admit(self._unauthenticated, "")
        upload = await request.read_upload(_PART)
        key = str(dict(upload.fields).get("api_key", ""))
        if not self._keys.admit({}, key.encode(errors="replace")):
            raise unauthorized()
        return upload
