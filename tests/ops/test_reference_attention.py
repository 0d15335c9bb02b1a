"""The reference's attention against PyTorch."""

import functools
import itertools
import math

import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import quants

TOKENS, HEADS, KV_HEADS = 37, 6, 2
POSITIONS = torch.arange(TOKENS)
NO_SINKS = torch.full((HEADS,), -math.inf)


def stored(x, kind, width):
    """Once mixed, each block has the unit that `gguf` gives it, and each element the nearest multiple of that."""
    if kind in (Type.F16, Type.BF16):
        return x.to(torch.float16 if kind == Type.F16 else torch.bfloat16).double()
    hadamard = functools.reduce(torch.kron, [torch.tensor([[1.0, 1], [1, -1]]).double()] * int(math.log2(width)))
    blocks = (x.double().reshape(-1, width) @ hadamard / width).float().reshape(-1, 32)
    units = torch.tensor(quants.quantize(blocks.numpy(), kind)[:, :2].copy().view("float16")).double()
    limit = 128 if kind == Type.Q8_0 else 8
    rounded = (blocks / units + 0.5).floor().clamp(-limit, limit - 1) * units
    return (rounded.reshape(-1, width) @ hadamard).reshape(x.shape)


def check(
    op, size=32, types=(Type.F16, Type.F16), window=0, cap=0, alibi=False, horizons=POSITIONS, sinks=NO_SINKS, block=0
):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    q, (k, v) = torch.randn(TOKENS, 2 * HEADS, size), torch.randn(2, TOKENS, KV_HEADS, size)
    masks = [torch.rand(TOKENS, 48 // block).round()] if block else []
    numbers = [*map(int, types), 0.25, window, cap, 8 * alibi, block or 1]
    got = op("attention", q, k, v, POSITIONS, horizons, sinks, *masks, *numbers)

    k, v = stored(k, types[0], math.gcd(size, 256)), stored(v, types[1], 32)
    k, v = (x.repeat_interleave(HEADS // KV_HEADS, 1) for x in (k, v))
    scores = 0.25 * torch.einsum("tshd,phd->shtp", q.double().unflatten(1, (2, HEADS)), k)
    distance = POSITIONS[:, None] - POSITIONS
    if cap:
        scores = cap * torch.tanh(scores / cap)
    if alibi:
        scores -= build_alibi_tensor(torch.ones(1, 2), HEADS, torch.float64)[..., 1:] * distance.abs()
    scores = scores.masked_fill((horizons[:, None] < POSITIONS) | (distance >= (window or TOKENS)), -math.inf)
    if block:
        scores = scores.masked_fill(masks[0].repeat_interleave(block, 1)[:, :TOKENS] == 0, -math.inf)
    weights = torch.cat([scores, sinks[:, None, None].expand(2, HEADS, TOKENS, 1)], -1).softmax(-1)[..., :-1]
    wanted = torch.einsum("shtp,phd->tshd", weights.nan_to_num(0), v).flatten(1, 2)
    torch.testing.assert_close(got.double(), wanted, rtol=2e-6, atol=2e-6)


def test_options(op):
    options = {"window": 9, "cap": 1.5, "alibi": True, "sinks": torch.randn(HEADS) * 3, "size": 512, "block": 4}
    options["horizons"] = (POSITIONS // 10 * 10 + 9).clamp(max=TOKENS - 1)
    for name, value in options.items():
        check(op, **{name: value})
    check(op, **options)


@pytest.mark.parametrize("types", [(Type.BF16,) * 2, *itertools.product([Type.F16, Type.Q8_0, Type.Q4_0], repeat=2)])
def test_cache_types(op, types):
    check(op, size=192, types=types)


@pytest.mark.parametrize("block", [1, 4, 32])
def test_block_scores(op, block):
    q, k = torch.randn(TOKENS, 2 * HEADS, 32), torch.randn(TOKENS, 1, 32).half().float()
    got = op("block_scores", q, k, k, POSITIONS, POSITIONS, NO_SINKS, int(Type.F16), int(Type.F16), 1, 0, 0, 0, block)
    scores = (q[:, HEADS:] @ k[block - 1 :: block, 0].T).relu().sum(1)
    assert got.shape == (TOKENS, 48 // block + 1)
    for position in range(TOKENS):
        whole = (position + 1) // block
        torch.testing.assert_close(got[position, :whole], scores[position, :whole])
        assert got[position, whole] == math.inf and (got[position, whole + 1 :] == -math.inf).all()


@pytest.mark.parametrize("count", [1, 9, 40])
def test_best_blocks(op, count):
    scores = torch.tensor([-math.inf, 0, 0, 1, 2.5, math.inf])[torch.randint(6, (20, 40))]
    best = scores.argsort(dim=1, descending=True, stable=True)[:, :count]
    assert torch.equal(op("best_blocks", scores, count), torch.zeros(20, 40).scatter(1, best, 1))
