"""Converts the Open Inference Protocol's gRPC messages to tensors, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from tritonclient.grpc import service_pb2

from fusedet.core.errors import Refusal
from fusedet.server.protocols import oip_wire
from fusedet.server.protocols.oip_wire import (
    DATATYPES,
    MAX_AXES,
    MAX_TENSORS,
    InferRequest,
    invalid,
)
from fusedet.spec.tensors import Tensors

# Where a client that sends no raw bytes puts each type's values. FP16 has no such field.
_CONTENTS = {
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    **{k: f"{k.lower()}_contents" for k in ("BOOL", "INT64", "UINT64", "FP32", "FP64", "BYTES")},
}


def parse_request(message: Any) -> InferRequest:
    raw, inputs = message.raw_input_contents, dict[str, np.ndarray]()
    if len(raw) not in (0, len(message.inputs)):
        raise Refusal("malformed_body", "Give raw_input_contents one entry for each input.")
    if max(len(message.inputs), len(message.outputs)) > MAX_TENSORS:
        raise Refusal("malformed_body", f"The request has over {MAX_TENSORS:,} tensors.")
    for at, each in enumerate(message.inputs):
        oip_wire.refuse_extensions(each.name, _parameters(each))
        dtype = oip_wire.dtype_of(each.name, each.datatype)
        if len(each.shape) > MAX_AXES or min(each.shape, default=0) < 0:
            raise invalid(each.name, f"needs a shape of up to {MAX_AXES} sizes, none negative")
        if raw:
            values = oip_wire.from_binary(each.name, memoryview(raw[at]), dtype)
        else:
            values = _from_contents(each, dtype)
        oip_wire.add_input(inputs, each.name, values, list(each.shape))
    outputs = {each.name: _parameters(each) for each in message.outputs}
    for name, parameters in outputs.items():
        oip_wire.refuse_extensions(name, parameters, "classification")
    return InferRequest(message.id, _parameters(message), inputs, outputs)


def format_reply(model: str, source_sha256: str, request: InferRequest, outputs: Tensors) -> Any:
    reply = service_pb2.ModelInferResponse(model_name=model, model_version="1", id=request.id)
    reply.parameters["source_sha256"].string_param = source_sha256
    for name, values in outputs.items():
        reply.outputs.add(name=name, datatype=DATATYPES[values.dtype.name], shape=values.shape)
        reply.raw_output_contents.append(oip_wire.to_binary(values))
    return reply


def _parameters(message: Any) -> dict[str, Any]:
    given: Mapping[str, Any] = message.parameters
    kinds = ((key, value, value.WhichOneof("parameter_choice")) for key, value in given.items())
    return oip_wire.meant_parameters(
        {key: kind and getattr(value, kind) for key, value, kind in kinds}
    )


def _from_contents(tensor: Any, dtype: np.dtype) -> np.ndarray:
    if tensor.datatype not in _CONTENTS:
        raise invalid(tensor.name, "must be sent in raw_input_contents")
    values = getattr(tensor.contents, _CONTENTS[tensor.datatype])
    if dtype.kind == "O":
        return oip_wire.as_objects(tensor.name, iter(values))
    wide = np.fromiter(values, dtype if dtype.kind in "fb" else f"{dtype.kind}8", len(values))
    if dtype.kind in "iu" and (wide.astype(dtype) != wide).any():
        raise invalid(tensor.name, f"has values that do not fit {tensor.datatype}")
    return wide.astype(dtype)
