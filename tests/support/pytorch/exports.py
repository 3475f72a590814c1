"""Exports the example, and models that pad, with their inputs and PyTorch's outputs."""

import runpy
from pathlib import Path

import numpy as np
import torch
from torch import nn

runpy.run_path(str(Path(__file__).parents[3] / "examples/myplugin/export.py"))["main"](
    "myplugin.onnx"
)


class Mpadding(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return nn.functional.pad(x, (1, 2, 3, 0))

    @staticmethod
    def symbolic(graph, x):
        return graph.op(
            "custom::Plugin", x, name_s="Mpadding", info_s='{"padding": "(1, 2, 3, 0)"}'
        )


class Pads(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.zero, self.constant = nn.ZeroPad2d((1, 2, 0, 3)), nn.ConstantPad2d((2, 0, 1, 1), 0.5)

    def forward(self, x):
        others = [nn.functional.pad(x, (1, 2, 2, 1), mode) for mode in ("reflect", "replicate")]
        padded = [self.zero(x), Mpadding.apply(x), self.constant(x), *others]
        return *(self.conv(each) for each in padded), self.zero(x)


torch.manual_seed(0)
model, x = Pads().eval(), torch.rand(2, 3, 9, 11)
np.savez("pads.npz", *(each.detach() for each in model(x)), x=x)
for opset in (11, 13, 17):
    torch.onnx.export(
        model,
        (x[:1, :, :8, :8],),
        f"pads{opset}.onnx",
        input_names=["x"],
        output_names=[f"arr_{index}" for index in range(6)],
        dynamic_axes={"x": {0: "batch", 2: "height", 3: "width"}},
        opset_version=opset,
        do_constant_folding=False,
        dynamo=False,
    )
