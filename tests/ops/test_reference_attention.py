"""The reference's attention against PyTorch."""

import itertools
import math

import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import quants

TOKENS, HEADS, KV_HEADS = 37, 6, 2
POSITIONS = torch.arange(TOKENS)
NO_SINKS = torch.full((HEADS,), -math.inf)


def stored(x, kind):
    """Each block has the unit that `gguf` gives it, and each element the nearest multiple of that."""
    if kind in (Type.F16, Type.BF16):
        return x.to(torch.float16 if kind == Type.F16 else torch.bfloat16).double()
    blocks = x.reshape(-1, 32)
    units = torch.tensor(quants.quantize(blocks.numpy(), kind)[:, :2].copy().view("float16")).double()
    limit = 128 if kind == Type.Q8_0 else 8
    return ((blocks / units + 0.5).floor().clamp(-limit, limit - 1) * units).reshape(x.shape)


def check(op, size=32, types=(Type.F16, Type.F16), window=0, cap=0, alibi=False, horizons=POSITIONS, sinks=NO_SINKS):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    q, (k, v) = torch.randn(TOKENS, 2 * HEADS, size), torch.randn(2, TOKENS, KV_HEADS, size)
    got = op("attention", q, k, v, POSITIONS, horizons, sinks, *map(int, types), 0.25, window, cap, 8 * alibi)

    k, v = (stored(x, kind).repeat_interleave(HEADS // KV_HEADS, 1) for x, kind in zip((k, v), types, strict=True))
    scores = 0.25 * torch.einsum("tshd,phd->shtp", q.double().unflatten(1, (2, HEADS)), k)
    distance = POSITIONS[:, None] - POSITIONS
    if cap:
        scores = cap * torch.tanh(scores / cap)
    if alibi:
        scores -= build_alibi_tensor(torch.ones(1, 2), HEADS, torch.float64)[..., 1:] * distance.abs()
    scores = scores.masked_fill((horizons[:, None] < POSITIONS) | (distance >= (window or TOKENS)), -math.inf)
    weights = torch.cat([scores, sinks[:, None, None].expand(2, HEADS, TOKENS, 1)], -1).softmax(-1)[..., :-1]
    wanted = torch.einsum("shtp,phd->tshd", weights, v).flatten(1, 2)
    torch.testing.assert_close(got.double(), wanted, rtol=2e-6, atol=2e-6)


def test_options(op):
    options = {"window": 9, "cap": 1.5, "alibi": True, "sinks": torch.randn(HEADS) * 3, "size": 512}
    options["horizons"] = (POSITIONS // 10 * 10 + 9).clamp(max=TOKENS - 1)
    for name, value in options.items():
        check(op, **{name: value})
    check(op, **options)


@pytest.mark.parametrize("types", [(Type.BF16,) * 2, *itertools.product([Type.F16, Type.Q8_0, Type.Q4_0], repeat=2)])
def test_cache_types(op, types):
    check(op, size=96, types=types)
