"""What every model family provides. docs/development.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import onnx
import onnx_graphsurgeon as gs

from fusedet.graph.changes import Changes
from fusedet.graph.network import Network
from fusedet.graph.recipes import apply_recipe
from fusedet.spec.model import ModelIO
from fusedet.spec.options import Architecture, GraphOptions, Recipe, TaskName
from fusedet.spec.params import NmsParams


@dataclass
class ModelSource:
    """A model file, and what the user has said about it."""

    path: Path
    model: onnx.ModelProto  # empty for weights that their family assembles in `convert`
    image_size: tuple[int, int] | None
    options: GraphOptions
    changes: Changes = field(default_factory=Changes)
    rejected_as: str | None = None  # how the first family to reject the model described it


@dataclass(frozen=True)
class Converted:
    """A graph with the inputs and outputs that its task needs."""

    graph: gs.Graph
    layout: ModelIO
    recipe: Recipe = "native"
    defaults: NmsParams = field(default_factory=NmsParams)
    exported_thresholds: dict[str, int | float] = field(default_factory=dict)
    names: tuple[str, ...] | None = None  # of the classes, unless the `names` metadata has them

    @classmethod
    def from_detector(cls, network: Network, recipe: Recipe, changes: Changes) -> "Converted":
        apply_recipe(network, recipe, changes)
        return cls(
            network.graph, network.layout, recipe, network.defaults, network.exported_thresholds
        )

    @classmethod
    def from_transformer(cls, network: Network, recipe: Recipe, changes: Changes) -> "Converted":
        """Its family has done the tuning. With no NMS to add, `standard` is just `native`."""
        native = cls.from_detector(network, "native", changes)
        return replace(native, recipe="tuned") if recipe == "tuned" else native


class ModelFamily(ABC):
    """Recognises a kind of graph or weights, and converts it to the form that its task needs."""

    task: ClassVar[TaskName]
    architectures: ClassVar[Collection[str]] = ()  # the values of --arch that it reads
    has_recipes: ClassVar[bool] = False

    def is_candidate(self, options: GraphOptions) -> bool:
        """Whether the user's options allow this family. --shape alone asks for plain tensors."""
        return options.task == self.task if options.task else not options.shapes

    def read_weights(
        self, path: Path, arch: Architecture, image_size: tuple[int, int] | None
    ) -> onnx.ModelProto:
        """The graph for a file of weights in one of the family's `architectures`."""
        return onnx.ModelProto()

    @abstractmethod
    def convert(self, source: ModelSource, recipe: Recipe) -> Converted:
        """Raises WrongFamily if the model is not of this family."""
