"""Exports a PyTorch model with a custom node: python export.py OUT.onnx"""

import sys
from typing import Any

import torch


class AddScalar(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, x: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
        return x + a

    @staticmethod
    def symbolic(graph: Any, x: Any, a: Any) -> Any:
        constant = graph.op("Constant", value_t=torch.tensor([3, 2, 1], dtype=torch.int32))
        attributes = {"attr1_s": "größer, 更大", "attr2_i": [1, 2], "attr3_f": 0.25}
        return graph.op("example::MYPLUGIN", x, a, constant, **attributes).setType(x.type())


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolution = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False)
        torch.nn.init.ones_(self.convolution.weight)

    def forward(self, x: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
        return AddScalar.apply(self.convolution(x), a)


def main(path: str) -> None:
    model, example = Model().eval(), (torch.ones(1, 1, 3, 3), torch.tensor(2, dtype=torch.int32))
    print(model(*example).int().tolist())
    # Only the TorchScript exporter reads `symbolic`.
    torch.onnx.export(
        model,
        example,
        path,
        input_names=["x", "a"],
        output_names=["y"],
        dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
