"""The wire protocols that the server speaks."""

from fusedet.server.http.api_keys import ApiKeys
from fusedet.server.http.endpoint import WireProtocol
from fusedet.server.http.health import Health
from fusedet.server.http.inference import Inference
from fusedet.server.http.streams import Streams
from fusedet.server.metrics.metrics import Metrics
from fusedet.server.protocols.deepstack import DeepStack
from fusedet.server.protocols.native import Native
from fusedet.server.protocols.oip import OpenInference
from fusedet.server.protocols.oip_descriptions import Descriptions
from fusedet.server.protocols.oip_inference import OipInference
from fusedet.server.protocols.openapi import OpenApi
from fusedet.server.protocols.repository import Repository, RepositoryRoutes
from fusedet.server.protocols.status import Monitoring
from fusedet.server.protocols.streams import StreamRoutes
from fusedet.server.protocols.ultralytics import Ultralytics
from fusedet.server.protocols.web_ui import WebUi
from fusedet.server.settings import ServerSettings


def create_protocols(
    inference: Inference,
    streams: Streams,
    settings: ServerSettings,
    metrics: Metrics,
    health: Health,
    keys: ApiKeys,
    repository: Repository,
) -> list[WireProtocol]:
    protocols: list[WireProtocol] = [
        Native(inference),
        StreamRoutes(streams),
        Monitoring(inference, metrics, health),
        OpenInference(
            OipInference(inference, settings),
            Descriptions(inference, settings, metrics),
            settings,
            health,
        ),
        RepositoryRoutes(repository, inference),
        Ultralytics(inference),
        DeepStack(inference, settings, keys),
        WebUi(inference, settings),
    ]
    return [*protocols, OpenApi(protocols, has_keys=settings.needs_key)]
