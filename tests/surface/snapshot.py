"""The public surface as lines of text, read from outside the package, and its stored copies."""

from pathlib import Path

from tests.support.networks import classifier, detector, from_text, saved
from tests.support.server import Server
from tests.surface.commands import command_facts
from tests.surface.errors import LIMITS, error_facts, fault_facts
from tests.surface.library import library_facts
from tests.surface.metrics import metric_facts
from tests.surface.openapi import openapi_facts
from tests.surface.outputs import output_facts
from tests.surface.routes import KEY, route_facts
from tests.surface.streams import stream_facts, stream_options

RELEASED = Path(__file__).with_name("released.txt")  # of commit 1c25a98
ADDED = Path(__file__).with_name("added.txt")
CHANGED = Path(__file__).with_name("changed.txt")  # Released lines that no longer hold, and why.


def stored(path):
    return {line for line in path.read_text("utf-8").splitlines() if line and line[0] != "#"}


def collect(folder):
    """Today's surface. `folder` is for the models and the dataset."""
    models = {
        "detector": detector(names={0: "cat", 1: "dog", 2: "sea lion"}),
        "classifier": classifier(),
        "tensors": from_text("model (float[2] x) => (float[2] y) { y = Relu (x) }"),
    }
    paths = {name: saved(model, folder, name) for name, model in models.items()}
    arguments = [word for path in paths.values() for word in ("--model", path)]
    arguments += stream_options(folder)
    with Server(*arguments, *LIMITS, "--backend", "cpu", "--api-key", KEY) as server:
        client = server.client
        client.headers["X-API-Key"] = KEY
        document = client.get("/openapi.json").json()
        detect = document["paths"]["/v1/detect"]["post"]
        parameters = [each["name"] for each in detect["parameters"]]
        return {
            *command_facts(),
            *openapi_facts(document),
            *route_facts(client),
            *stream_facts(client),
            *error_facts(server),
            *library_facts(paths["detector"], server.url, parameters),
            *output_facts(server.url, folder / "dataset"),
            *metric_facts(client.get("/metrics").text),
            *fault_facts(server),
        }
