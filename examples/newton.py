"""Newton's method on Rosenbrock's valley, with the Hessian from differentiating the gradient."""

import numpy as np

import tinylip as tl


def rosenbrock(p):
    return (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2


point = tl.Tensor(np.array([-1.2, 1.0]), requires_grad=True)
for step in range(7):
    height = rosenbrock(point)
    (slope,) = tl.grad(height, [point], create_graph=True)
    hessian = np.stack([tl.grad(part, [point], retain_graph=True)[0].numpy() for part in slope])
    print(f"step {step}: height {height.item():.3g}")
    point.assign(point.numpy() - np.linalg.solve(hessian, slope.numpy()))
print(f"minimum at {point.numpy().round(6)}")
