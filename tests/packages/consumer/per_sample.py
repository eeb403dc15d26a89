"""A user's program, which prints 2 y x' for each example x, where y = w x + b."""

import numpy as np

import plait

graph = plait.load("loss.txt").autocast("bf16").grad("w").vmap(3, "x")
graph.save("gradients.pb")
gradients = graph.compile("cpu")(
    w=np.array([[1, 2], [0, -1]], np.float32),
    b=np.array([1, 0], np.float32),
    x=np.array([[1, 0], [2, 1], [-1, 3]], np.float32),
)
print(*(f"{value + 0:g}" for value in gradients.flat))
