"""Turns an ONNX vision model into a TensorRT deployment, and serves it.

The public interface is the `fusedet` command and its HTTP routes. The modules here are internal.
"""

__version__ = "0.1.0"
