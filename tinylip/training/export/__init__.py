"""Taking a model elsewhere: as an ONNX file, or as weights in PyTorch's layouts."""

from tinylip.training.export.pytorch import load_torch, to_torch
from tinylip.training.export.trace import to_onnx

__all__ = ["load_torch", "to_onnx", "to_torch"]
