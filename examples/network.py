"""A gated feed-forward block, from NumPy arrays."""

import numpy as np

import skerry
from skerry import ops

rng = np.random.default_rng(0)
graph = skerry.Graph()


def project(x: skerry.Tensor, rows: int) -> skerry.Tensor:
    weights = rng.normal(size=(rows, x.shape[1])) / np.sqrt(x.shape[1])
    return ops.matmul(x, graph.variable(skerry.Variable(weights, use="matmul")))


x = graph.input((4, 64))
normed = ops.rms_norm(x, epsilon=1e-5)
graph.output(x + project(ops.silu(project(normed, 256)) * project(normed, 256), 64))

plan = skerry.Plan(graph)
(y,) = plan.run([rng.normal(size=(4, 64))])
print(plan, y.shape)
