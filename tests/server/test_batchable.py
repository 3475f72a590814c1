"""`batchable`, which lets requests for plain tensors share a batch."""

import numpy as np
import pytest

from fusedet.core.errors import ModelError
from fusedet.graph.optimize import optimize
from fusedet.graph.writer import Writer
from fusedet.spec.options import GraphOptions
from tests.support.backends import RUNTIMES, model_folder, serving_arguments
from tests.support.networks import saved
from tests.support.server import Server


def adder(shape):
    w = Writer()
    return w.model({"a": shape, "b": shape}, {w.op("Add", "a", "b"): None})


def tensor(name, values):
    return {"name": name, "datatype": "FP32", "shape": values.shape, "data": values.tolist()}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_row_is_a_job(runtime, tmp_path):
    model_folder(
        tmp_path / "sum", adder(["n", "m"]), 'batchable = true\nshapes = {a="1-8,2", b="1-8,2"}'
    )
    rows = np.arange(24.0).reshape(12, 2)
    with Server(*serving_arguments(runtime, tmp_path)) as server:

        def post(first, second):
            inputs = [tensor("a", first), tensor("b", second)]
            return server.client.post("/v2/models/sum/infer", json={"inputs": inputs}).json()

        assert post(rows[:4], rows[4:8])["outputs"][0]["data"] == [*(2 * rows[:4] + 8).ravel()]
        assert "same number of rows" in post(rows[:2], rows[:1])["error"]
        assert server.client.get("/v1/models").json()["models"][0]["maxBatch"] > 1


@pytest.mark.parametrize("shape", [[1, 2], ["n", "m"]])
def test_a_model_whose_requests_cannot_be_joined_is_refused(shape, tmp_path):
    with pytest.raises(ModelError, match="needs a dynamic first axis"):
        optimize(saved(adder(shape), tmp_path), "native", options=GraphOptions(batchable=True))
