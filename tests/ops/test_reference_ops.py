"""The reference back end against PyTorch and NumPy. The conformance suite holds every device against the reference."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

ROOT = Path(__file__).parents[2]
SPECIAL = torch.tensor([math.inf, -math.inf, math.nan, 0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -3])


def random(*shape):
    """Doubles that f32 holds exactly."""
    return torch.randn(shape).double()


def assert_close(got, wanted, atol=1e-6):
    torch.testing.assert_close(got.double(), wanted.double(), rtol=2e-6, atol=atol, equal_nan=True)


def assert_same_bits(got, wanted):
    torch.testing.assert_close(got.view(torch.int32), torch.as_tensor(wanted).contiguous().view(torch.int32))


def with_specials(*shape):
    x = torch.randn(shape)
    return torch.where(torch.rand(shape) < 0.5, x, SPECIAL[torch.randint(5, shape)])


def gelu_tanh(x):
    return F.gelu(x, approximate="tanh")


def gelu_quick(x):
    return x * torch.sigmoid(1.702 * x)


UNARY = {
    **{name: getattr(torch, name) for name in ["abs", "sqrt", "exp", "expm1", "log", "sin", "cos", "tanh"]},
    **{name: getattr(torch, name) for name in ["floor", "ceil", "trunc", "round"]},
    **{name: getattr(F, name) for name in ["relu", "leaky_relu", "elu", "sigmoid", "softplus", "silu"]},
    "copy": lambda x: x,
    "scale": lambda x: x,
    "shift": lambda x: x + 1,
    "clamp": lambda x: x.clamp(-1, 1),
    "sign": lambda x: torch.tensor(np.sign(x.numpy())),
    "heaviside": lambda x: torch.tensor(np.heaviside(x.numpy(), 0)),
    "gelu_tanh": gelu_tanh,
    "gelu_erf": lambda x: x * torch.special.ndtr(x),
    "gelu_quick": gelu_quick,
    "hard_sigmoid": F.hardsigmoid,
    "hard_swish": F.hardswish,
    "xielu": lambda x: 0.8 * torch.where(x > 0, x * x, x.clamp(max=-1e-6).expm1() - x) + 0.5 * x,
}
BINARY = {
    **{name: getattr(torch, name) for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum", "less"]},
    "equal": torch.eq,
    "glu": lambda gate, up: F.sigmoid(gate) * up,
    "reglu": lambda gate, up: F.relu(gate) * up,
    "swiglu": lambda gate, up: F.silu(gate) * up,
    "geglu_tanh": lambda gate, up: gelu_tanh(gate) * up,
    "geglu_erf": lambda gate, up: UNARY["gelu_erf"](gate) * up,
    "geglu_quick": lambda gate, up: gelu_quick(gate) * up,
    "swiglu_clamped": lambda gate, up: gelu_quick(gate.clamp(max=7)) * (up.clamp(-7, 7) + 1),
}


def test_every_map_op_has_an_oracle():
    sources = "".join(path.read_text() for path in (ROOT / "src/portable/map").glob("*.h"))
    structs = {name.lower() for name in re.findall(r"^struct (\w+)", sources, re.MULTILINE)}
    assert structs == {name.replace("_", "") for name in [*UNARY, *BINARY, "select"]}


@pytest.mark.parametrize("name", UNARY)
def test_unary(op, name):
    x = torch.cat([4 * random(500), SPECIAL])
    assert_close(op(name, x), UNARY[name](x))


@pytest.mark.parametrize("name", BINARY)
def test_binary(op, name):
    a, b = torch.cat([2 * random(30), SPECIAL])[:, None], torch.cat([8 * random(30), SPECIAL])
    assert_close(op(name, a, b), BINARY[name](a, b))


def test_select(op):
    condition, a, b = with_specials(9, 1), with_specials(9, 8), with_specials(8)
    assert_same_bits(op("select", condition, a, b), torch.where(condition != 0, a, b))


def test_casts(op):
    f32, f16, i32, bf16 = 0, 1, 26, 30
    x = torch.cat([torch.randn(2000) * 2.0 ** torch.randint(-28, 20, (2000,)), SPECIAL[:2], SPECIAL[3:]])
    assert_same_bits(op("cast", x, f16, f32), x.half().float())
    assert_same_bits(op("cast", x, bf16, f32), x.bfloat16().float())
    assert_same_bits(op("cast", x[:2000], i32, i32), x[:2000].int())
    assert op("cast", torch.tensor([3e9, -3e9, math.nan]), i32, i32).tolist() == [2**31 - 1, -(2**31), 0]
    integers = torch.randint(-(2**31), 2**31, (100,))
    assert_same_bits(op("cast", integers, i32, f32), integers.float())


def test_fill_and_arange(op):
    assert_close(op("fill", 2.5, 3, 4), torch.full((3, 4), 2.5))
    assert_close(op("arange", 20, 3, -0.25), torch.arange(3, -2, -0.25))


def test_moves(op):
    x, other = with_specials(2, 3, 5, 7), with_specials(2, 4, 5, 7)
    assert_same_bits(op("concat", x, other, 1), torch.cat([x, other], 1))
    assert_same_bits(op("concat", x, x, -1), torch.cat([x, x], -1))
    assert_same_bits(op("repeat", x, 2, 1, 3), x.tile(2, 1, 3))
    assert_same_bits(op("roll", x, 1, -4, 5, 1000), x.roll((1, -4, 5, 1000), (0, 1, 2, 3)))
    assert_same_bits(op("diag", x[0]), x[0].diag_embed())
    indices = torch.randint(7, (2, 3, 5, 9))
    assert_same_bits(op("take", x, indices), x.gather(-1, indices))


def test_keep_bits(op):
    x, kept = with_specials(3, 70), torch.rand(3, 96) < 0.5
    kept[0, :32], kept[1, 32:64] = True, False
    words = torch.from_numpy(np.packbits(kept.numpy(), axis=1, bitorder="little").view("<i4")).long()
    assert_same_bits(op("keep_bits", x, words), x.where(kept[:, :70], -math.inf))


@pytest.mark.parametrize(("mode", "name"), list(enumerate(["constant", "reflect", "wrap"])))
@pytest.mark.parametrize("shape", [(2, 4, 5), (2, 1, 2)])
def test_pad(op, mode, name, shape):
    x = with_specials(*shape)
    assert_same_bits(op("pad", x, mode, 2, 13, 9, 1), np.pad(x.numpy(), [(0, 0), (2, 9), (13, 1)], name))


def test_tri_leaves_plain_zeros(op):
    x = with_specials(2, 6, 9)
    for kind, wanted in enumerate([x.tril(), x.tril(-1), x.triu(), x.triu(1)]):
        assert_same_bits(op("tri", x, kind), wanted)


def test_set_rows(op):
    table, indices, rows = torch.randn(9, 4), torch.randint(-1, 10, (12,)), torch.randn(12, 4)
    wanted = table.clone()
    for index, row in zip(indices, rows, strict=True):
        if 0 <= index < 9:
            wanted[index] = row
    assert_same_bits(op("set_rows", table, indices, rows), wanted)


def test_sorts(op):
    x = with_specials(4, 50).round()
    falling = x.argsort(descending=True, stable=True)
    assert op("argsort", x, 0).tolist() == x.argsort(stable=True).tolist()
    assert op("argsort", x, 1).tolist() == falling.tolist()
    assert op("top_k", x, 7).tolist() == falling[:, :7].tolist()
    assert op("argmax", x).tolist() == x.argmax(-1, keepdim=True).tolist()


@pytest.mark.parametrize("columns", [0, 1, 37])
def test_sums(op, columns):
    x = random(2, 3, columns)
    assert_close(op("sum", x), x.sum(-1, keepdim=True))
    assert_close(op("mean", x), x.mean(-1, keepdim=True))
    assert_close(op("cumsum", x), x.cumsum(-1))


def test_norms(op):
    x = random(2, 6, 5, 7)
    assert_close(op("rms_norm", x, 0.25), F.rms_norm(x, [7], eps=0.25))
    weight = x.flatten()[:7]
    assert_close(op("add_normed", x, weight, -x, 0.25), F.rms_norm(x, [7], weight, eps=0.25) - x)
    assert_close(op("layer_norm", x, 0.25), F.layer_norm(x, [7], eps=0.25))
    assert_close(op("l2_norm", x, 2.5), F.normalize(x, dim=-1, eps=2.5))
    assert_close(op("group_norm", x, 3, 0.25), F.group_norm(x, 3, eps=0.25))


@pytest.mark.parametrize("heads", [8, 12])
def test_softmax(op, heads):
    from transformers.models.bloom.modeling_bloom import build_alibi_tensor

    x, sinks = 4 * random(2, heads, 6, 6), random(heads)
    assert_close(op("softmax", x), x.softmax(-1))

    distance = (torch.arange(6) - torch.arange(6)[:, None]).double()
    mask = distance.masked_fill(distance >= 0, -math.inf)
    scores = x * 0.5 + build_alibi_tensor(torch.ones(1, 2), heads, torch.float64)[:, :, 1:] * mask
    spoilt = x.masked_fill(distance >= 0, math.nan)
    assert_close(op("masked_softmax", spoilt, mask, 0.5, 8), scores.softmax(-1).nan_to_num(0))
    with_sinks = torch.cat([scores, sinks[:, None, None].expand(2, -1, 6, 1)], -1)
    assert_close(op("masked_softmax", spoilt, mask, sinks, 0.5, 8), with_sinks.softmax(-1)[..., :-1])


def test_products(op):
    a, b = random(2, 1, 5, 7), random(3, 7, 4)
    assert_close(op("batched_matmul", a, b), a @ b)
    assert_close(op("outer", a[0], b[0, :5]), torch.einsum("hri,rj->hrij", a[0], b[0, :5]))


@pytest.mark.parametrize("n", [5, 600])
def test_solve_triangular(op, n):
    a, b = (random(n, n) + 3 * n**0.5 * torch.eye(n)).float().double(), random(2, n, 3)
    assert_close(op("solve_triangular", a, b), torch.linalg.solve_triangular(a, b, upper=False))


@pytest.mark.parametrize(("groups", "outputs"), [(1, 5), (2, 6), (4, 4), (4, 8)])
@pytest.mark.parametrize(("kernel", "down", "across"), [((3, 2), (2, 1, 1), (3, 2, 2)), ((1, 1), (1, 0, 1), (1, 0, 1))])
def test_convolutions(op, groups, outputs, kernel, down, across):
    x, w = random(2, 4, 9, 11), random(outputs, 4 // groups, *kernel)
    in_2d = dict(zip(["stride", "padding", "dilation"], zip(down, across, strict=True), strict=True), groups=groups)
    in_1d = dict(zip(["stride", "padding", "dilation"], across, strict=True), groups=groups)
    assert_close(op("conv2d", x, w, groups, *down, *across), F.conv2d(x, w, **in_2d))
    assert_close(op("conv1d", x[:, :, 0], w[:, :, 0], groups, *across), F.conv1d(x[:, :, 0], w[:, :, 0], **in_1d))
    y = random(2, outputs, 5, 6)
    assert_close(op("conv_transpose2d", y, w, groups, *down, *across), F.conv_transpose2d(y, w, **in_2d))
    y, w = y[:, :, 0], w[:, :, 0]
    assert_close(op("conv_transpose1d", y, w, groups, *across), F.conv_transpose1d(y, w, **in_1d))


@pytest.mark.parametrize(("kind", "name"), [(0, "max"), (1, "avg")])
def test_pooling(op, kind, name):
    x = random(2, 3, 9, 12)
    x[0, 0, 4, 4] = math.nan
    assert_close(op("pool2d", x, kind, 3, 2, 1, 4, 1, 2), getattr(F, f"{name}_pool2d")(x, (3, 4), (2, 1), (1, 2)))
    assert_close(op("pool1d", x[0], kind, 3, 2, 1), getattr(F, f"{name}_pool1d")(x[0], 3, 2, 1))


@pytest.mark.parametrize("size", [(10, 14), (13, 100), (1, 3)])
def test_upscale(op, size):
    x = random(2, 3, 5, 7)
    for kind, (mode, corners) in enumerate([("nearest", None), ("bilinear", False), ("bilinear", True)]):
        assert_close(op("upscale", x, kind, *size), F.interpolate(x, size, mode=mode, align_corners=corners))


def test_ssm_conv(op):
    x, w = random(2, 12, 5), random(5, 4)
    assert_close(op("ssm_conv", x, w), F.conv1d(x.mT, w[:, None], groups=5).mT)


@pytest.mark.parametrize("rates", [1, 5])
def test_ssm_scan(op, rates):
    state, x, dt, a = random(2, 4, 3, 5), random(2, 9, 4, 3), random(2, 9, 4).abs(), -random(4, rates).abs()
    b, c = random(2, 9, 2, 5), random(2, 9, 2, 5)
    out, last = op("ssm_scan", state, x, dt, a, b, c)
    b, c, dt = b.repeat_interleave(2, 2), c.repeat_interleave(2, 2), dt[..., None]
    for t in range(9):
        state = state * (dt[:, t] * a).exp()[:, :, None] + torch.einsum("shi,shn->shin", x[:, t] * dt[:, t], b[:, t])
        assert_close(out[:, t], torch.einsum("shin,shn->shi", state, c[:, t]))
    assert_close(last, state)


@pytest.mark.parametrize("rates", [1, 5])
def test_gated_delta_rule(op, rates):
    state, q, k, v = random(2, 4, 3, 5), random(2, 9, 2, 5), random(2, 9, 2, 5) / 4, random(2, 9, 4, 3)
    g, beta = -random(2, 9, 4, rates).abs(), torch.rand(2, 9, 4).double()
    out, last = op("gated_delta_rule", state, q, k, v, g, beta)
    q, k, beta = q.repeat_interleave(2, 2)[..., None], k.repeat_interleave(2, 2)[..., None], beta[..., None, None]
    for t in range(9):
        forget = torch.eye(5) - beta[:, t] * k[:, t] @ k[:, t].mT
        state = state * g[:, t, :, None].exp() @ forget + beta[:, t] * v[:, t, ..., None] @ k[:, t].mT
        assert_close(out[:, t], (state @ q[:, t])[..., 0])
    assert_close(last, state)


def table_of(angles):
    return torch.stack([angles.cos(), angles.sin()], -1)


def test_rope(op):
    x, positions, frequencies = random(5, 3, 8), torch.randint(999, (5,)), torch.rand(4)
    turn = torch.exp(1j * (positions[:, None, None] * frequencies).double())
    adjacent = torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * turn)
    assert_close(op("rope", x, positions, frequencies, 0), adjacent.flatten(-2))
    halves = torch.complex(x[..., :4], x[..., 4:]) * turn
    assert_close(op("rope", x, positions, frequencies, 1), torch.cat([halves.real, halves.imag], -1))


def test_experts(op):
    weights, bias, shares = torch.randn(6, 9, 20), torch.randn(6, 9), torch.randn(4, 3)
    choices = torch.tensor([[5, 0, 2], [1, 1, 1], [-1, 3, 6], [2, 5, 4]])
    inside, safe = ((choices >= 0) & (choices < 6))[..., None], choices.clamp(0, 5)
    for x, equation in [(torch.randn(4, 20), "tc,turc->tur"), (torch.randn(4, 3, 20), "tuc,turc->tur")]:
        results = torch.einsum(equation, x, weights[safe]) * inside
        assert_close(op("expert_matmul", x, weights, choices), results)
    assert_close(op("add_expert_bias", results, bias, choices), results + bias[safe] * inside)
    assert_close(op("mix_experts", results, shares), (results * shares[..., None]).sum(1))


def test_route_is_the_renormalised_top_of_a_softmax(op):
    logits, scales = 3 * torch.randn(7, 128), torch.rand(128)
    top, choices = logits.softmax(-1).topk(8)
    shares = top / top.sum(-1, keepdim=True)
    for extra, wanted in [([], shares), ([scales], shares * scales[choices])]:
        got_choices, got_shares = op("route", logits, *extra, 8)
        assert got_choices.tolist() == choices.tolist()
        assert_close(got_shares, wanted)


def test_rope_sections(op):
    positions, frequencies = torch.randint(999, (3, 5)), torch.rand(16)
    angles = positions[..., None] * frequencies
    in_order = torch.cat([part[i] for i, part in enumerate(angles.split([8, 5, 3], -1))], -1)
    assert_close(op("sectioned_rope_table", positions, frequencies, 0, 8, 5, 3), table_of(in_order))
    in_turn = angles[0].clone()
    in_turn[:, 1:15:3], in_turn[:, 2:9:3] = angles[1, :, 1:15:3], angles[2, :, 2:9:3]
    assert_close(op("sectioned_rope_table", positions, frequencies, 1, 8, 5, 3), table_of(in_turn))
    assert_close(op("vision_rope_table", positions[:2], frequencies), table_of(torch.cat([angles[0], angles[1]], -1)))


def test_yarn(op):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
    config = LlamaConfig(head_dim=64, max_position_embeddings=2048, rope_theta=1e4, rope_scaling=scaling)
    frequencies, magnitude = ROPE_INIT_FUNCTIONS["yarn"](config, "cpu")
    positions = torch.arange(3)
    assert_close(op("yarn_table", positions, 32, 1e4, 4, 512), magnitude * table_of(positions[:, None] * frequencies))


@pytest.mark.slow
def test_over_two_billion_elements(op, device):
    """Each of these fills 8 GiB of the device's memory."""
    row, rows = torch.randint(-9, 99, (4096,)).float(), 2**19 + 3
    wanted = {"map": row.abs(), "move": row.roll(1), "sum": row.sum()[None], "argmax": row.argmax()[None]}
    for name, last_row in wanted.items():
        assert op(f"huge_{name}", row, rows, device=device).tolist() == [last_row.tolist()] * 2
    assert op("huge_index", row, rows, device=device).tolist() == [4096 * rows] * 2


def test_the_documented_table_is_current(skerry):
    documented = re.search(r"\| Runs on .*?\n\n", (ROOT / "docs/ops.md").read_text(), re.DOTALL)[0]
    assert documented.strip() == skerry("check", "--table").stdout.strip(), "paste in `skerry check --table`"
