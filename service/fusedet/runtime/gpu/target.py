"""What a plan that is built or run here must fit."""

from fusedet.repository.plans import Target
from fusedet.runtime.gpu.cuda import current_gpu
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt


def current_target() -> Target:
    gpu, version = current_gpu(), installed_tensorrt().version
    return Target(tensorrt_version=version, gpu=gpu.name, gpu_architecture=gpu.architecture)
