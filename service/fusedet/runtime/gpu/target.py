"""Identifies this machine's GPU and TensorRT version, which a plan must match."""

from fusedet.repository.plans import Target
from fusedet.runtime.gpu.cuda import current_gpu
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt


def current_target() -> Target:
    gpu, version = current_gpu(), installed_tensorrt().version
    return Target(tensorrt_version=version, gpu=gpu.name, gpu_architecture=gpu.architecture)
