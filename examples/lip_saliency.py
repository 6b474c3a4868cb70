"""Which frames does a lip reader look at? Writes saliency.png.

The clips are synthetic: two made-up words that differ only in their middle third.
"""

import numpy as np

import tinylip as tl
from tinylip import ops, optim
from tinylip.lipreading import build_model
from tinylip.lipreading.clips import resampled, resized, standardised
from tinylip.lipreading.data.synthetic import Speaker, speak

WORDS, SHAPE = ["ah-ee-ah", "ah-oo-ah"], (16, 16, 32)
random = np.random.default_rng(0)


def record(count):
    labels = np.arange(count) % 2
    speaker = Speaker(skin=150, lip_shade=0.7, lip_thickness=0.05, size=1, pace=4)
    videos = (resized(speak(WORDS[label], speaker, random), *SHAPE[1:]) for label in labels)
    return np.stack([standardised(resampled(v, SHAPE[0])) for v in videos])[..., None], labels


(clips, labels), (new_clips, new_labels) = record(64), record(16)
tl.manual_seed(0)
model = build_model("cnn3d-small", SHAPE, classes=2)
optimizer = optim.Adam(model.parameters(), lr=3e-3)
for _ in range(80):
    batch = random.choice(len(clips), 16, replace=False)
    optimizer.zero_grad()
    ops.cross_entropy(model(clips[batch]), labels[batch]).backward()
    optimizer.step()

right = model.eval()(new_clips).argmax(axis=1).numpy() == new_labels
print(f"accuracy on new clips: {right.mean():.0%}")
saliency = tl.saliency(model, new_clips[0])
print(saliency)
saliency.plot("saliency.png")
