"""The models, by name. Each is a `Recipe` in a file of this folder."""

from importlib import import_module

from tinylip import nn
from tinylip.errors import InputError
from tinylip.lipreading.clips import ClipShape
from tinylip.lipreading.recipe import Recipe

# Each name's file, which lists its recipes in RECIPES, and a line for `tinylip info`.
MODELS = {
    "tinylip": ("modern", "convolutions and a bidirectional GRU"),
    "lipnet": ("lipnet", "spells whole sentences, with CTC (after Assael et al., 2016)"),
    "cnn3d": ("heimbach", "three 3D convolutions (Heimbach, 2018)"),
    "lstm": ("heimbach", "two LSTM layers on raw pixels (Heimbach, 2018)"),
    "cae-lstm": ("parekh", "an LSTM on an autoencoder's features (Parekh et al., 2018)"),
    "cnn-lstm": ("parekh", "an LSTM on a lip detector's features: their baseline"),
    "cnn3d-small": ("heimbach", "two 3D convolutions on 15 frames of 15x15"),
    "lstm-small": ("heimbach", "two LSTM layers on 15 frames of 15x15"),
    "cnn3d-toy": ("heimbach", "one filter on 2 frames of 2x2"),
    "rnn-toy": ("heimbach", "one recurrent unit on 2 frames of 2x2"),
}
DEFAULT_MODEL = "tinylip"


def recipe_for(model: str | Recipe) -> Recipe:
    if isinstance(model, Recipe):
        return model
    name = model.strip().lower().replace("_", "-")
    if name not in MODELS:
        raise InputError(f"there is no model {model!r}. Choose from {', '.join(MODELS)}")
    recipes: list[Recipe] = import_module(f"{__name__}.{MODELS[name][0]}").RECIPES
    return next(recipe for recipe in recipes if recipe.name == name)


def build_model(name: str | Recipe, clip_shape: ClipShape, classes: int) -> nn.Module:
    """An untrained model that takes clips (N, T, H, W, 1) and returns logits."""
    if len(clip_shape) != 3 or min(clip_shape) < 1:
        raise InputError(f"a clip's shape is (frames, height, width), not {clip_shape}")
    frames, height, width = clip_shape
    return recipe_for(name).build((frames, height, width), classes)
