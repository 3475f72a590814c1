"""Transformers' detectors in ONNX, each with its own answer: transformers_detectors.py PHOTO"""

import torch
import transformers as t
from PIL import Image
from seeding import PHOTO, enliven, save_answer
from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter

photo, size = Image.open(PHOTO), {"height": 320, "width": 320}
labels = {"id2label": dict(enumerate(["cat", "dog", "sea lion", "fox"]))}
small = {"decoder_layers": 2, "num_queries": 100, "initializer_range": 0.05, **labels}
resnet = t.RTDetrResNetConfig(depths=[1, 1, 1, 1], out_indices=[2, 3, 4])
unfrozen = {"freeze_backbone_batch_norms": False, **small}


def answer(name, model, processor):
    inputs = processor(images=photo, return_tensors="pt")
    with torch.no_grad():
        outputs = model(**inputs)
    (found,) = processor.post_process_object_detection(outputs, 0, [photo.size[::-1]])
    save_answer(name, found["boxes"], found["scores"], found["labels"])
    return dict(sorted(inputs.items(), reverse=True))  # in the order of the arguments


class Heads(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        outputs = self.model(*inputs)
        return outputs.logits, outputs.pred_boxes


def trace(name, model, inputs):
    """Exports in the form that Optimum does, with every axis free."""
    axes = {"pixel_values": ["batch_size", "num_channels", "height", "width"]}
    axes["pixel_mask"] = ["batch_size", "height", "width"]
    torch.onnx.export(
        Heads(model).eval(),
        tuple(inputs.values()),
        f"{name}.onnx",
        input_names=list(inputs),
        output_names=["logits", "pred_boxes"],
        dynamic_axes={each: dict(enumerate(axes[each])) for each in inputs},
        opset_version=16,
        dynamo=False,
    )


torch.manual_seed(0)
processor = t.RTDetrImageProcessorPil(size=size)
for name, config in {
    "rt_detr": t.RTDetrConfig(backbone_config=resnet, **unfrozen),
    "rt_detr_v2": t.RTDetrV2Config(backbone_config=resnet, **unfrozen),
    "d_fine": t.DFineConfig(**unfrozen),
}.items():
    model = enliven(t.AutoModelForObjectDetection.from_config(config), 320)
    inputs = answer(name, model, processor)
    trace(name, model, inputs)
    if name != "rt_detr_v2":
        OnnxExporter().export(model, inputs, config=OnnxConfig()).save_pretrained(name)
        processor.save_pretrained(name)

backbone = t.ResNetConfig(depths=[1, 1, 1, 1], out_features=["stage4"])
config = t.DetrConfig(backbone_config=backbone, d_model=64, encoder_layers=1, init_std=0.2, **small)
model = t.DetrForObjectDetection(config).eval()
trace("detr", model, answer("detr", model, t.DetrImageProcessorPil(size=size)))
