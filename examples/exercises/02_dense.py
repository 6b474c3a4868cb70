"""Write the backward of y = x·W + b, for x (N, T, I), W (I, O) and b (O,).

Return (dx, dW, db), each in the shape of its input. W and b are used at every one of the N·T
positions: what does that do to their gradients?
"""


def inputs(random):
    return [random.normal(size=shape) for shape in [(2, 3, 4), (4, 5), (5,)]]


def forward(x, w, b):
    return x @ w + b


def backward(g, x, w, b):
    raise NotImplementedError
