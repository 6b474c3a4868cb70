"""Optimizers, learning-rate schedules and gradient clipping."""

from tinylip.optim.clipping import clip_grad_norm, clip_grad_value
from tinylip.optim.optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from tinylip.optim.schedules import CosineLR, ReduceLROnPlateau, Schedule, StepLR

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineLR",
    "Optimizer",
    "RMSprop",
    "ReduceLROnPlateau",
    "Schedule",
    "StepLR",
    "clip_grad_norm",
    "clip_grad_value",
]
