"""A small two-phase problem that uses every kind of training state.

As a script, it trains under mpiexec: `python -m tests.training.problem OUT [FAULT]`.
"""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import tinylip as tl
from tinylip import nn, ops
from tinylip.training.examples import Examples
from tinylip.training.fit import fit
from tinylip.training.parallel import join_team
from tinylip.training.phase import Phase, Settings, classification

SETTINGS = Settings(epochs=4, batch_size=8, lr=0.02, monitor="accuracy", clip_norm=1, average=0.2)


def train(count=43, noisy=True, on_step=lambda: None, settings=None, **options):
    """Pre-train an encoder with a decoder, then a classifier. Returns the model and history."""
    tl.manual_seed(1)
    x = np.random.default_rng(0).standard_normal((count + 20, 6), np.float32)
    y = (x[:, 0] + x[:, 1] > 0).astype(np.int64)
    extras = [nn.BatchNorm(8), nn.Dropout(0.3)] if noisy else []
    encoder = nn.Sequential(nn.Dense(6, 8), nn.Tanh())
    model = nn.Sequential(encoder, *extras, nn.Dense(8, 2))
    settings = replace(SETTINGS, **settings or {})

    def reconstruct():
        whole = nn.Sequential(encoder, nn.Dense(8, 6))

        def objective(x):
            if whole.training:
                on_step()
            return {"loss": ops.mse_loss(whole(x), x)}

        plain = replace(settings, epochs=2, monitor="loss", schedule="plateau", average=0)
        return Phase("reconstruct", whole, objective, Examples.of(x[:count]), settings=plain)

    def jitter(batch, noise):
        on_step()
        return batch[0] + 0.1 * noise, batch[1]

    sides = Examples.of(x[:count], y[:count]), Examples.of(x[count:], y[count:])
    main = Phase("classify", model, classification(model), *sides, settings, None, jitter, 6)
    history = fit(model, reconstruct, main, **options)
    return model, [{key: row[key] for key in row if key != "seconds"} for row in history]


def weights(model):
    return {name: x.numpy().tobytes() for name, x in model.state_dict().items()}


def at_step(number, action):
    steps = iter(range(10**9))
    return lambda: action() if next(steps) == number else None


def ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    with join_team() as team, tl.use_backend("reference"):
        if sys.argv[2:] == ["fail"]:
            train(team=team, on_step=at_step(3, lambda: 1 / (team.rank - 1)))
        # The last batch has 3 examples; with a size of 1, the second rank never has any.
        results = {
            size: train(43, False, settings={"batch_size": size}, team=team)[1] for size in (8, 1)
        }
        whole = weights(train(44, team=team)[0])
        try:
            stop = at_step(20 if team.rank else -1, ctrl_c)
            train(44, team=team, on_step=stop, checkpoint=out / "checkpoint")
        except KeyboardInterrupt:
            resumed = weights(train(44, team=team, checkpoint=out / "checkpoint")[0])
            results["resumed exactly"] = all(team.gather(resumed == whole))
        results["ranks agree"] = all(each == whole for each in team.gather(whole))
        if team.leads:
            (out / "results.json").write_text(json.dumps(results))
