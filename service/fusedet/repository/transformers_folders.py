"""Reads a DETR folder as transformers' `save_pretrained` writes it."""

import json
from pathlib import Path
from typing import Any

from fusedet.core.errors import ModelError, quoted
from fusedet.repository.files import read_text
from fusedet.repository.weights import tensor_shapes
from fusedet.spec.model import UNUSED_LABEL
from fusedet.spec.tensor_io import Preprocessing

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
_EXPORT = "Export the model to ONNX instead."
_IMAGENET = Preprocessing()
# What graph/families/detr.py assumes, since the weights do not show it.
_ASSUMED: dict[str, dict[str, Any]] = {
    CONFIG: {
        "model_type": "detr",
        "activation_function": "relu",
        "position_embedding_type": "sine",
        "dilation": False,
        "encoder_attention_heads": 8,
        "decoder_attention_heads": 8,
    },
    PREPROCESSOR: {
        "do_rescale": True,
        "do_normalize": True,
        "image_mean": list(_IMAGENET.mean),
        "image_std": list(_IMAGENET.std),
    },
}


def find_weights(folder: Path) -> Path:
    """Returns the folder's safetensors file, or raises if fusedet cannot assemble its model."""
    for file, assumed in _ASSUMED.items():
        stated = read_json(folder / file) if (folder / file).exists() else {}
        for key, value in assumed.items():
            if stated.get(key, None if key == "model_type" else value) != value:
                raise ModelError(
                    f"{folder / file} has {key} {quoted(stated.get(key))}, and fusedet assembles "
                    f"only {value!r}. {_EXPORT}"
                )
    _require_plain_backbone(folder / CONFIG)
    found = sorted(folder.glob("model.safetensors")) or sorted(folder.glob("[!.]*.safetensors"))
    if len(found) != 1:
        raise ModelError(
            f"{folder} has {len(found)} safetensors files, and needs one. "
            "Save the model again with transformers' save_pretrained."
        )
    return found[0]


def read_class_names(config: Path, weights: Path) -> tuple[str, ...] | None:
    """Reads the class names in order of id. An id that the file omits is marked as unused."""
    names = read_json(config).get("id2label")
    shape = tensor_shapes(weights).get("class_labels_classifier.bias")
    if not names or not shape:
        return None
    ids = [str(index) for index in range(shape[0] - 1)]  # The last output is "no object".
    if not isinstance(names, dict) or names.keys() - set(ids):
        raise ModelError(
            f"id2label in {config} must map ids from 0 to {len(ids) - 1} to names, "
            "since the weights have those classes. Correct it."
        )
    return tuple(str(names.get(index, UNUSED_LABEL)) for index in ids)


def _require_plain_backbone(config: Path) -> None:
    """Later versions of transformers keep these settings under backbone_config."""
    backbone = read_json(config).get("backbone_config")
    stated = backbone if isinstance(backbone, dict) else {}
    for key, usual in (("output_stride", 32), ("downsample_in_bottleneck", False)):
        if stated.get(key) not in (None, usual):
            raise ModelError(
                f"The backbone in {config} has {key} {quoted(stated[key])}, and fusedet assembles "
                f"only {usual}. {_EXPORT}"
            )


def read_json(path: Path) -> dict[str, Any]:
    fix = "Correct it, or save the model again"
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}. {fix}.") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} is not a JSON object. {fix}.")
    return content
