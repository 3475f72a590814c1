"""Reads a folder in which transformers or Optimum saved a detector as ONNX."""

from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

from fusedet.core.errors import ModelError, quoted
from fusedet.repository.transformers_folders import CONFIG, PREPROCESSOR, read_json
from fusedet.spec.detr import DetrSettings
from fusedet.spec.model import UNUSED_LABEL
from fusedet.spec.tensor_io import Level, Preprocessing, Spread

_MODEL_TYPES = ("rt_detr", "rt_detr_v2", "d_fine", "detr")
_BILINEAR = 2  # Pillow's number for that filter
_MAX_CLASSES = 1 << 20
_Keys = TypeVar("_Keys", bound=BaseModel)


class Export(NamedTuple):
    source: Path
    labels: tuple[str, ...] | None
    image_size: tuple[int, int] | None
    settings: DetrSettings


class _Config(BaseModel):
    id2label: dict[NonNegativeInt, str] = {}
    use_focal_loss: bool = True


class _Preprocessor(BaseModel):
    size: dict[str, PositiveInt | None] | PositiveInt = {}
    resample: int = _BILINEAR
    do_rescale: bool = True
    rescale_factor: Spread = 1 / 255
    do_normalize: bool
    image_mean: tuple[Level, Level, Level] = Preprocessing().mean
    image_std: tuple[Spread, Spread, Spread] = Preprocessing().std


def read_export(folder: Path) -> Export | None:
    """The folder's ONNX file with what its JSON files say, or None if it holds no export."""
    found = sorted(folder.glob("model.onnx")) or sorted(folder.glob("[!.]*.onnx"))
    model_type = read_json(folder / CONFIG).get("model_type")
    if not found or (model_type == "detr" and any(folder.glob("[!.]*.safetensors"))):
        return None
    if model_type not in _MODEL_TYPES:
        raise ModelError(
            f"{folder / CONFIG} has model_type {quoted(model_type)}, and fusedet reads the folders "
            f"of {', '.join(_MODEL_TYPES)}. Name the ONNX file itself."
        )
    if len(found) > 1:
        raise ModelError(f"{folder} has {len(found)} ONNX files. Name the one to use model.onnx.")
    config, size = _validated(_Config, folder / CONFIG), None
    is_sigmoid = config.use_focal_loss and model_type != "detr"
    settings = DetrSettings(scores="sigmoid" if is_sigmoid else "softmax")
    if (folder / PREPROCESSOR).exists():
        size, for_images = _read_preprocessor(folder / PREPROCESSOR)
        settings = settings.over(for_images)
    count = min(max(config.id2label, default=-1) + 1, _MAX_CLASSES)
    labels = tuple(config.id2label.get(index, UNUSED_LABEL) for index in range(count))
    return Export(found[0], labels or None, size, settings)


def _read_preprocessor(path: Path) -> tuple[tuple[int, int] | None, DetrSettings]:
    how = _validated(_Preprocessor, path)
    sizes = how.size if isinstance(how.size, dict) else {"shortest_edge": how.size}
    if how.resample != _BILINEAR or sizes.get("max_height"):
        raise ModelError(
            f"{path} asks for {'padding' if sizes.get('max_height') else 'another filter'}, but "
            "fusedet stretches a transformer's images, with the bilinear filter. To accept that, "
            "name the ONNX file itself."
        )
    height, width = (sizes.get(side) or sizes.get("shortest_edge") for side in ("height", "width"))
    mean, std = (how.image_mean, how.image_std) if how.do_normalize else ((0, 0, 0), (1, 1, 1))
    brightest = 255 * how.rescale_factor if how.do_rescale else 255
    mean_of_1, std_of_1 = ([round(v / brightest, 9) for v in each] for each in (mean, std))
    settings = DetrSettings.model_validate({"antialias": True, "mean": mean_of_1, "std": std_of_1})
    return (height, width) if height and width else None, settings


def _validated(keys: type[_Keys], path: Path) -> _Keys:
    try:
        return keys.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        raise ModelError(f"{path}: {problem['loc'][0]}: {problem['msg']}. Correct it.") from error
