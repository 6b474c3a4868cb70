"""The recipe for an `nn.Module` that the user has already made."""

import numpy as np

from tinylip import nn
from tinylip.autograd import no_grad
from tinylip.errors import InputError
from tinylip.lipreading.clips import ClipShape
from tinylip.lipreading.models.recipe import Recipe
from tinylip.tensor import Tensor

# Starts the name in run.json, so that a class never passes for one of our models.
PREFIX = "module:"


class OwnModule(Recipe):
    """A word classifier with the default inputs and settings. It is trained in place."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.name = module, PREFIX + type(module).__name__

    def build(self, clip_shape: ClipShape, classes: int) -> nn.Module:
        """The module itself, after a trial on blank clips has shown that it fits."""
        if not (parameters := self.module.parameters()):
            raise InputError("the module has no parameters to train")
        clips = Tensor(np.zeros((2, *clip_shape, 1), np.float32)).to(parameters[0].device)
        given = f"clips (N, T, H, W, 1) = {clips.shape}"
        try:
            with no_grad():
                logits = self.module.eval()(clips)  # eval: batch norm must not learn from blanks
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"the module cannot read {given}: {error}. `frames` sets T, and the data H and W"
            ) from error
        found = logits.shape if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        if found != (2, classes):
            raise InputError(
                f"for {given} and {classes} words, the module must return a Tensor of logits "
                f"(N, words) = {(2, classes)}, not {found}"
            )
        return self.module
