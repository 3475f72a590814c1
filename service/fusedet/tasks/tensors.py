"""The task of a model that fusedet knows nothing about: tensors in, tensors out."""

import logging
from collections.abc import Iterator, Sequence

from fusedet.core.errors import ModelError
from fusedet.spec.model import ModelSpec
from fusedet.spec.tensor_io import TensorInfo, TensorIO
from fusedet.tasks.base import ModelInput, Task

_log = logging.getLogger(__name__)


class NamedTensorsTask(Task):
    """The common part of the tasks whose engines take and give named tensors."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert isinstance(spec.layout, TensorIO)
        self.io = spec.layout

    def report(self) -> Iterator[tuple[str, str]]:
        yield "Served as", self.summary
        if how := self.io.preprocessing:
            yield "Preprocessing", ", ".join(f"{key} = {value}" for key, value in how)
        yield from (("Input", str(each)) for each in self.io.inputs)
        yield from (("Output", str(each)) for each in self.io.outputs)
        try:
            self.io.bounded(max_batch=1)
        except ModelError as error:
            yield "For a GPU", str(error)

    def mismatch(self, wanted: type[Task]) -> str | None:
        if wanted.name == "detect" and self.io.why_no_detector:
            return f"{super().mismatch(wanted)}: it is {self.io.why_no_detector}"
        return super().mismatch(wanted)

    def warm_up_batches(self, max_batch: int, takes_jpegs: bool) -> Iterator[list[ModelInput]]:
        smallest = {
            each.name: tuple(span[0] for span in each.sizes)
            if each.sizes
            else tuple(map(abs, each.shape))
            for each in self.io.inputs
        }
        yield [ModelInput.from_tensors(self.io.sample(smallest))]

    @property
    def input_tensors(self) -> Sequence[TensorInfo]:
        return self.io.inputs

    @property
    def output_tensors(self) -> Sequence[TensorInfo]:
        return self.io.outputs


class TensorTask(NamedTensorsTask):
    name, noun = "tensors", "plain tensors"
    default_precision = "fp32"  # Nothing is known about how much error the outputs can bear.

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.splits_rows = self.io.joins

    @classmethod
    def describes(cls, spec: ModelSpec) -> bool:
        return isinstance(spec.layout, TensorIO)

    @property
    def summary(self) -> str:
        return f"plain tensors, since it is {self.io.why_no_detector}"

    @property
    def may_be_outdated(self) -> bool:
        return any(len(each.shape) == 4 for each in self.io.inputs)  # It may take an image.

    def log_notes(self, model_name: str) -> None:
        _log.info("%s is served as %s.", model_name, self.summary)
