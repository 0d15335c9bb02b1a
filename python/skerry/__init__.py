"""Tensor graphs and language models, on the CPU or a GPU."""

from . import ops
from ._core import (
    Device,
    Error,
    Generation,
    Graph,
    Intermediate,
    Plan,
    Stream,
    Tensor,
    Tokenizer,
    Variable,
    WeightFile,
    version,
)
from .model import Model, Options

__version__ = version
__all__ = [
    "Device",
    "Error",
    "Generation",
    "Graph",
    "Intermediate",
    "Model",
    "Options",
    "Plan",
    "Stream",
    "Tensor",
    "Tokenizer",
    "Variable",
    "WeightFile",
    "ops",
]
