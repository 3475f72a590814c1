"""out = sigmoid(a) * b, for tensors of one shape."""

from fusedet.ops.operator import Definition, Operator

SIGMOID_MUL = Operator(
    "SigmoidMul_TRT",
    "1",
    lambda _: Definition(["a", "b"], ["out"], "gate = Sigmoid (a)\nout = Mul (b, gate)"),
)
