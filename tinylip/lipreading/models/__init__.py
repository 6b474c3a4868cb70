"""The models. To add one, subclass `Recipe` in this folder and add a row to `REGISTRY`."""

from tinylip import nn
from tinylip.errors import InputError
from tinylip.lipreading.clips import ClipShape
from tinylip.lipreading.models import heimbach, lipnet, modern, own, parekh
from tinylip.lipreading.models.recipe import Recipe

# Each model, and its description for the user.
REGISTRY: list[tuple[Recipe, str]] = [
    (modern.TinyLip(), "convolutions and a bidirectional GRU"),
    (lipnet.LipNet(), "spells whole sentences, with CTC (after Assael et al., 2016)"),
    (heimbach.CNN, "three 3D convolutions (Heimbach, 2018)"),
    (heimbach.LSTM, "two LSTM layers on raw pixels (Heimbach, 2018)"),
    (parekh.CAE_LSTM, "an LSTM on an autoencoder's features (Parekh et al., 2018)"),
    (parekh.CNN_LSTM, "an LSTM on a lip detector's features: their baseline"),
    (heimbach.SMALL_CNN, "two 3D convolutions on 15 frames of 15x15"),
    (heimbach.SMALL_LSTM, "two LSTM layers on 15 frames of 15x15"),
    (heimbach.TOY_CNN, "one filter on 2 frames of 2x2"),
    (heimbach.TOY_RNN, "one recurrent unit on 2 frames of 2x2"),
]
MODELS = {recipe.name: recipe for recipe, _ in REGISTRY}
DEFAULT_MODEL = "tinylip"


def recipe_for(model: str | Recipe | nn.Module) -> Recipe:
    """The recipe for a name in `MODELS`, or for a model of the user's own."""
    if isinstance(model, Recipe):
        return model
    if isinstance(model, nn.Module):
        return own.OwnModule(model)
    if not isinstance(model, str):
        raise TypeError(f"a model is a name, or an instance of Recipe or nn.Module, not {model!r}")
    if model.startswith(own.PREFIX):
        raise InputError(
            f"the model is your own {model.removeprefix(own.PREFIX)}, and a run does not store its "
            "code. In Python, make the module again and give it to `load_run` or `train`"
        )
    name = model if model in MODELS else model.strip().lower().replace("_", "-")
    if name not in MODELS:
        raise InputError(
            f"there is no model {model!r}. Choose from {', '.join(MODELS)}; or in Python, pass "
            "your own Recipe"
        )
    return MODELS[name]


def build_model(name: str | Recipe, clip_shape: ClipShape, classes: int) -> nn.Module:
    """An untrained model that takes clips (N, T, H, W, 1) and returns logits."""
    if len(clip_shape) != 3 or min(clip_shape) < 1:
        raise InputError(f"a clip's shape is (frames, height, width), not {clip_shape}")
    frames, height, width = clip_shape
    return recipe_for(name).build((frames, height, width), classes)
