"""Tell two spirals apart with a small dense network: a whole training loop, by hand."""

import numpy as np

import tinylip as tl
from tinylip import nn, ops, optim


def spirals(count, random):
    labels, radius = random.integers(2, size=count), random.uniform(0.1, 1, count)
    angle = 3 * np.pi * radius + np.pi * labels + random.normal(0, 0.2, count)
    points = 3 * radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return points, labels


random = np.random.default_rng(0)
(points, labels), (new_points, new_labels) = spirals(400, random), spirals(400, random)

tl.manual_seed(0)
model = nn.Sequential(nn.Dense(2, 32), nn.Tanh(), nn.Dense(32, 32), nn.Tanh(), nn.Dense(32, 2))
assert tl.gradcheck(lambda net: ops.cross_entropy(net(points[:8]), labels[:8]), model)

optimizer = optim.Adam(model.parameters(), lr=0.02)
for step in range(301):
    loss = ops.cross_entropy(model(points), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step:3}: loss {loss.item():.4f}")

with tl.no_grad():
    accuracy = (model(new_points).argmax(axis=1).numpy() == new_labels).mean()
print(f"accuracy on new points: {accuracy:.1%}")
