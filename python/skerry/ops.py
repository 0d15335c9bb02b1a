"""The ops that build a graph."""

from ._core.ops import *  # noqa: F403
