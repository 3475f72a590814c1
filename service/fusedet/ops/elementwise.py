"""The built-in elementwise operators. Each is declared once, beside its kernel.

Declarations are read from the CUDA source, since the CPU backend must work with nothing compiled.
"""

import re

from fusedet.core.package_data import package_path
from fusedet.ops.operator import Definition, Operator

_DECLARATION = re.compile(r'declared\("(\w+)", "(\w+)", .*?R"\((.*?)\)"\);', re.DOTALL)


def _declared_in(file: str, is_layer: bool = False) -> Operator:
    ((name, version, reference),) = _DECLARATION.findall(package_path(file).read_text())
    definition = Definition.parse(reference)
    return Operator(name, version, lambda _: definition, is_layer=is_layer, elementwise=True)


SIGMOID_MUL = _declared_in("kernels/sigmoid_mul.cu", is_layer=True)
RECIPROCAL = _declared_in("kernels/reciprocal.cu")
