"""The tasks that a model can have. No code outside this package asks which one it is."""

from fusedet.spec.model import ModelSpec
from fusedet.spec.options import TaskName
from fusedet.tasks.base import Task
from fusedet.tasks.classify import ClassifyTask
from fusedet.tasks.detect import DetectTask
from fusedet.tasks.obb import ObbTask
from fusedet.tasks.pose import PoseTask
from fusedet.tasks.segment import SegmentTask
from fusedet.tasks.tensors import TensorTask

# A model has the first task that describes it.
TASKS: dict[TaskName, type[Task]] = {
    task.name: task
    for task in (DetectTask, SegmentTask, PoseTask, ObbTask, ClassifyTask, TensorTask)
}


def task_of(spec: ModelSpec) -> Task:
    return next(task for task in TASKS.values() if task.describes(spec))(spec)
