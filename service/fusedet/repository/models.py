"""Resolves what a user names (a file, a folder, a published model) to the models to serve."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fusedet.core.errors import ModelError
from fusedet.repository import settings, transformers_folders
from fusedet.repository.checkpoints import Export, as_onnx
from fusedet.repository.downloads import DETR, PUBLISHED, download, download_config
from fusedet.repository.files import cache_folder, nearest_existing, sha256_of, write_atomically
from fusedet.repository.labels import COCO_IDS, IMAGENET, read_labels
from fusedet.repository.sources import source_bytes, source_sha256
from fusedet.repository.transformers_exports import read_export
from fusedet.spec.detr import DetrSettings
from fusedet.spec.image_size import ImageSize, Rect
from fusedet.spec.model import UNUSED_LABEL, ModelSpec
from fusedet.spec.options import GraphOptions, Recipe
from fusedet.tasks.detections import DETECT
from fusedet.tasks.registry import task_of


@dataclass(frozen=True)
class Model:
    """A model's source file, with the user's settings for it."""

    name: str
    source: Path
    source_sha256: str
    folder: Path | None = None
    labels: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    graph_options: GraphOptions = field(default_factory=GraphOptions)
    preprocess: dict[str, Any] = field(default_factory=dict)
    given: str | None = field(default=None, compare=False)  # as the user named it, for messages
    rect: bool = False  # whether the input's shape follows each image's, within `image_size`

    @property
    def imgsz(self) -> ImageSize | None:
        """`image_size` and `rect`, as the user gives them."""
        if self.rect:
            return Rect(max(self.image_size) if self.image_size else None)
        return self.image_size

    def overridden(
        self,
        options: GraphOptions,
        imgsz: ImageSize | None = None,
        labels: tuple[str, ...] | None = None,
    ) -> "Model":
        """A copy in which the given values take precedence over the model's own."""
        return replace(
            self,
            graph_options=options.over(self.graph_options),
            labels=labels or self.labels,
            **_size_fields(imgsz or self.imgsz),
        )

    def plan_folders(self) -> list[Path]:
        """The folders to search for plans. New plans are stored in the first."""
        cached = cache_folder() / "plans" / self.source_sha256[:12]
        if self.folder is None:
            return [cached]
        own = self.folder / "plans"
        writable = os.access(nearest_existing(own), os.W_OK)
        return [own, cached] if writable else [cached, own]

    def customise(self, spec: ModelSpec) -> ModelSpec:
        """Applies the user's labels, defaults and preprocessing, which need no rebuild."""
        if spec.source_sha256 != self.source_sha256:
            raise ModelError(f"{self.source} changed while it was being read. Try again.")
        customised = spec.with_labels(self.labels)
        defaults = customised.defaults.model_copy(update=self.defaults)
        named = [
            (key, c) for key in ("classes", "class_conf") for c in getattr(defaults, key) or ()
        ]
        for key, class_ in named:
            if not customised.ids_of(class_):
                raise ModelError(
                    f"{self.name} has no class {class_!r}. Correct defaults.{key} in model.toml."
                )
        if self.preprocess:
            if not (changed := task_of(customised).with_preprocessing(self.preprocess)):
                raise ModelError(
                    f"{self.name} is not a classifier. Remove [preprocess] from model.toml."
                )
            customised = changed
        return customised.model_copy(update={"defaults": defaults})

    def recipe_for(self, spec: ModelSpec, wanted: Recipe | None) -> Recipe | None:
        """The recipe that asking for `wanted` gives, or None if any will do."""
        if not task_of(spec).has_recipes:
            return None
        # The transformers, which stretch images, have no `standard`.
        return "native" if wanted == "standard" and spec.layout.stretches else wanted


def open_models(given: Sequence[str]) -> list[Model]:
    models = [model for each in given for model in _open(each)]
    names = [model.name for model in models]
    for name in names:
        if names.count(name) > 1:
            raise ModelError(f"Two models are named {name!r}. Rename one file or folder.")
    return models


def open_model(given: str) -> Model:
    first, *others = _open(given)
    if others:
        raise ModelError(f"{given} holds several models. Name one of its folders.")
    return first


def open_for_folder(model: Model, folder: Path) -> Model:
    """Returns `model` as `folder` would serve it, with unset values from its model.toml."""
    if not (folder / settings.FILE).exists():
        return replace(model, folder=folder)
    in_file = settings.read_settings(folder)
    stored = _customisations(folder, in_file)
    return replace(
        model,
        folder=folder,
        labels=model.labels or stored["labels"],
        defaults=stored["defaults"] | model.defaults,
        graph_options=model.graph_options.over(stored["graph_options"]),
        preprocess=stored["preprocess"] | model.preprocess,
        **_size_fields(model.imgsz or in_file.image_size),
    )


def save_in_folder(model: Model, spec: ModelSpec | None = None) -> None:
    """Makes the folder serve this model. Earlier sources stay, for servers that still use them.

    What `spec` says was assumed about the model goes into model.toml as comments.
    """
    folder = model.folder
    assert folder
    source = model.source
    if source.parent.resolve() != folder.resolve():
        source = folder / f"{source.stem}-{model.source_sha256[:12]}{source.suffix or '.onnx'}"
        write_atomically(source, source_bytes(model.source))
    before = open_for_folder(Model(model.name, source, model.source_sha256), folder)
    changes = {
        key: str(now) if isinstance(now, Rect) else now
        for key, now, stored in (
            ("labels", model.labels, before.labels),
            ("imgsz", model.imgsz, before.imgsz),
            ("defaults", model.defaults, before.defaults),
            ("preprocess", model.preprocess, before.preprocess),
            *(
                (key, value, before.graph_options.chosen().get(key))
                for key, value in model.graph_options.chosen().items()
            ),
        )
        if now != stored
    }
    settings.update_settings(folder, source=source.name, **changes)
    if spec and spec.layout.detr:
        settings.note_assumptions(folder, spec.layout.detr.assumed)


def find_models(given: str, export: Export = as_onnx) -> dict[str, Callable[[], Model]]:
    """The name of each model that a `--model` stands for, and a function that opens it."""
    path = Path(given).expanduser()
    if (path / settings.FILE).is_file():
        folders = [path]
    elif path.name == settings.FILE and path.is_file():
        folders = [path.parent]
    else:
        folders = [file.parent for file in sorted(path.glob(f"[!.]*/{settings.FILE}"))]
    if folders:
        return {_name_of(each): partial(_open_folder, each, export) for each in folders}
    if path.is_file():
        return {path.stem: partial(_open_file, path.stem, path, export)}
    if (path / transformers_folders.CONFIG).is_file():
        name = _name_of(path)
        return {name: partial(_open_transformers_folder, name, path, given=given)}
    if given in PUBLISHED:
        return {given: partial(_open_published, given, given, given=given)}
    if path.is_dir():
        raise ModelError(
            f"Neither {path} nor a folder in it has a {settings.FILE}. Name an ONNX file, or make "
            f"a model folder with `fusedet build MODEL.onnx -o {path}`."
        )
    raise ModelError(
        f"There is no {given}. Give an ONNX file, a model folder, {' or '.join(PUBLISHED)}."
    )


def _open(given: str) -> list[Model]:
    return [open_one() for open_one in find_models(given).values()]


def _name_of(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name


def _open_folder(folder: Path, export: Export) -> Model:
    stored, name = settings.read_settings(folder), _name_of(folder)
    source, overrides = folder / stored.source, _customisations(folder, stored)
    if stored.source in PUBLISHED:
        return _open_published(name, stored.source, folder=folder, **overrides)
    if (source / transformers_folders.CONFIG).is_file():
        return _open_transformers_folder(name, source, folder=folder, **overrides)
    if not source.is_file():
        raise ModelError(f"There is no {source}. Correct `source` in {folder / settings.FILE}.")
    return _open_file(name, source, export, folder=folder, **overrides)


def _open_file(name: str, path: Path, export: Export, **overrides: Any) -> Model:
    source = export(path)
    return Model(name, source, source_sha256(source), **overrides)


def _open_published(name: str, published: str, **overrides: Any) -> Model:
    """Opens a published model, adding the architecture and labels that bare weights lack."""
    model = Model(name, download(published), PUBLISHED[published].sha256, **overrides)
    match arch := PUBLISHED[published].arch:
        case None:
            return model
        case "detr":
            labels = model.labels or _detr_labels(model, download_config(published))
        case "resnet18":
            labels = model.labels or read_labels(Path(IMAGENET))
    return model.overridden(GraphOptions(arch=arch), labels=labels)


def _open_transformers_folder(name: str, saved: Path, **overrides: Any) -> Model:
    if export := read_export(saved):
        model = Model(name, export.source, source_sha256(export.source), **overrides)
        detr = (model.graph_options.detr or DetrSettings()).over(export.settings)
        options = GraphOptions(task=model.graph_options.task or DETECT, detr=detr)
        return model.overridden(
            options, model.imgsz or export.image_size, model.labels or export.labels
        )
    source = transformers_folders.find_weights(saved)
    model = Model(name, source, sha256_of(source), **overrides)
    labels = model.labels or _detr_labels(model, saved / transformers_folders.CONFIG)
    return model.overridden(GraphOptions(arch="detr"), labels=labels)


def _detr_labels(model: Model, config: Path) -> tuple[str, ...] | None:
    names = transformers_folders.read_class_names(config, model.source)
    if names and model.source_sha256 == PUBLISHED[DETR].sha256:
        # Its config.json also names the ids that COCO leaves out, which it never learnt.
        return tuple(name if at in COCO_IDS else UNUSED_LABEL for at, name in enumerate(names))
    return names


def _size_fields(imgsz: ImageSize | None) -> dict[str, Any]:
    if isinstance(imgsz, Rect):
        side = imgsz.longer_side
        return {"image_size": (side, side) if side else None, "rect": True}
    return {"image_size": imgsz, "rect": False}


def _customisations(folder: Path, stored: settings.ModelSettings) -> dict[str, Any]:
    labels = stored.labels
    return {
        "labels": read_labels(folder / labels) if isinstance(labels, str) else labels,
        **_size_fields(stored.image_size),
        "defaults": stored.defaults.model_dump(exclude_unset=True),
        "graph_options": GraphOptions(**stored.chosen()),
        "preprocess": stored.preprocess.model_dump(exclude_unset=True),
    }
