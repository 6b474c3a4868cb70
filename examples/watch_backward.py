"""Watch one backward pass: in the terminal, and as a page to open in a browser."""

import tinylip as tl
from tinylip import ops

x = tl.Tensor([[1.0, 2.0], [3.0, -1.0]])
w = tl.Tensor([[0.5, -1.0], [0.25, 0.5]], requires_grad=True)
b = tl.Tensor([0.1, -0.2], requires_grad=True)
hidden = ops.tanh(x @ w + b)
logits = hidden @ w + hidden  # w and hidden are each used twice
loss = ops.cross_entropy(logits, [0, 1])

explanation = tl.explain(loss)
print(explanation)
print(f"\nOpen {explanation.save('backward.html')} to step through it.")
