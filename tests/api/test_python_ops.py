"""That each entry of the op table hands its arguments on as it names them. The ops have their own tests."""

import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import skerry
from skerry import ops

IMAGE, SIGNAL, MATRIX = (2, 4, 7, 9), (2, 4, 9), (5, 6)
SLIDING_1D = {"stride": 2, "padding": 1, "dilation": 3, "groups": 2}
SLIDING_2D = {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 3), "groups": 2}


def same_call(name, shapes, **options):
    return shapes, lambda *x: getattr(ops, name)(*x, **options), lambda *x: getattr(functional, name)(*x, **options)


def xielu(x):
    return torch.where(x > 0, 0.3 * x * x, 0.7 * (x.clamp(max=-0.1).expm1() - x)) + 0.2 * x


CASES = {
    "operators": ([MATRIX, (6,)], *[lambda a, b: (1 - a) / (b * b + 2) - 3 / (4 + a * a) - -b] * 2),
    "select": ([MATRIX], lambda x: ops.select(ops.less(x, 0.5), x, -1), lambda x: torch.where(x < 0.5, x, -1)),
    "views": (
        [SIGNAL],
        lambda x: ops.reshape(ops.permute(ops.slice(x, axis=-1, start=2, size=3), (2, 0, 1)), (-1, 4)),
        lambda x: x[..., 2:5].permute(2, 0, 1).reshape(-1, 4),
    ),
    "clamp": ([MATRIX], lambda x: ops.clamp(x, high=0.5, low=-0.2), lambda x: x.clamp(-0.2, 0.5)),
    "xielu": ([MATRIX], lambda x: ops.xielu(x, alpha_positive=0.3, alpha_negative=0.7, beta=0.2, epsilon=-0.1), xielu),
    "scale": ([MATRIX], lambda x: ops.scale(x, factor=3), lambda x: 3 * x),
    "leaky_relu defaults": same_call("leaky_relu", [MATRIX]),
    "depthwise_conv": (
        [IMAGE, (4, 1, 3, 2)],
        lambda x, weights: ops.depthwise_conv(x, weights, across=(2, 1, 2, 3), down=(3, 2, 0, 1)),
        lambda x, weights: functional.conv2d(x, weights, **SLIDING_2D | {"groups": 4}),
    ),
    "pool": (
        [IMAGE],
        lambda x: ops.pool(x, across=(3, 3, 0, 1), kind="average"),
        lambda x: functional.avg_pool2d(x, (1, 3)),
    ),
    "roll": ([MATRIX], lambda x: ops.roll(x, (-7, 2)), lambda x: x.roll((-7, 2), (0, 1))),
    "pad": ([MATRIX], lambda x: ops.pad(x, after=[1], before=[2]), lambda x: functional.pad(x, (2, 1))),
    **{
        mode: ([MATRIX], lambda x, m=mode: ops.pad(x, [2], [1], m), lambda x, m=mode: functional.pad(x, (2, 1), m))
        for mode in ("reflect", "circular")
    },
    "lower": ([MATRIX], lambda x: ops.tri(x, "lower"), torch.tril),
    "upper": ([MATRIX], lambda x: ops.tri(x, "upper"), torch.triu),
    "strictly_lower": ([MATRIX], lambda x: ops.tri(x, "strictly_lower"), lambda x: x.tril(-1)),
    "strictly_upper": ([MATRIX], lambda x: ops.tri(x, "strictly_upper"), lambda x: x.triu(1)),
    "ascending": ([MATRIX], ops.argsort, lambda x: x.argsort().int()),
    "descending": ([MATRIX], lambda x: ops.argsort(x, "descending"), lambda x: x.argsort(descending=True).int()),
    "f16": ([MATRIX], lambda x: ops.cast(x, "f16"), lambda x: x.half()),
    "bf16": ([MATRIX], lambda x: ops.cast(x, "bf16"), lambda x: x.bfloat16().float()),
    "softmax": ([MATRIX], ops.softmax, lambda x: x.softmax(-1)),
    "masked": ([MATRIX, MATRIX], lambda x, m: ops.softmax(x, mask=m, scale=2), lambda x, m: (2 * x + m).softmax(-1)),
    "conv1d": same_call("conv1d", [SIGNAL, (6, 2, 3)], **SLIDING_1D),
    "conv2d": same_call("conv2d", [IMAGE, (6, 2, 3, 2)], **SLIDING_2D),
    "conv2d defaults": same_call("conv2d", [IMAGE, (6, 4, 3, 2)]),
    "conv_transpose1d": same_call("conv_transpose1d", [SIGNAL, (4, 3, 3)], **SLIDING_1D),
    "conv_transpose2d": same_call("conv_transpose2d", [IMAGE, (4, 3, 3, 2)], **SLIDING_2D),
    "pool1d": ([SIGNAL], lambda x: ops.pool1d(x, "average", 3, 2), lambda x: functional.avg_pool1d(x, 3, 2)),
    "pool2d": (
        [IMAGE],
        lambda x: ops.pool2d(x, "max", size=(3, 2), stride=(1, 2), padding=(1, 0)),
        lambda x: functional.max_pool2d(x, (3, 2), (1, 2), (1, 0)),
    ),
    **{
        kind: (
            [IMAGE],
            lambda x, k=kind: ops.upscale(x, width=18, height=21, kind=k),
            lambda x, m=mode, c=corners: functional.interpolate(x, (21, 18), mode=m, align_corners=c),
        )
        for kind, mode, corners in [
            ("nearest", "nearest", None),
            ("bilinear", "bilinear", False),
            ("bilinear_corners", "bilinear", True),
        ]
    },
}


def evaluate(device, build, arrays):
    graph = skerry.Graph()
    results = build(graph, *(graph.input(array.shape) for array in arrays))
    for result in results:
        graph.output(result)
    return [torch.from_dlpack(array) for array in skerry.Plan(graph, [skerry.Device(device, 1)]).run(arrays)]


@pytest.mark.parametrize("name", CASES)
def test_against_pytorch(name, device):
    shapes, ours, theirs = CASES[name]
    torch.manual_seed(0)
    arrays = [torch.randn(shape) for shape in shapes]
    torch.testing.assert_close(evaluate(device, lambda graph, *x: [ours(*x)], arrays), [theirs(*arrays)])


def test_ops_that_take_a_graph(device):
    results = evaluate(device, lambda graph: [ops.arange(graph, 3, step=2), ops.fill(graph, (2,), 7)], [])
    assert [result.tolist() for result in results] == [[0, 2, 4], [7, 7]]


def test_an_op_of_no_inputs_needs_no_entry(device):
    (slopes,) = evaluate(device, lambda graph: [ops.alibi_slopes(graph, heads=4)], [])
    torch.testing.assert_close(slopes.flatten(), 2 ** torch.tensor([-2.0, -4, -6, -8]))


def test_yarn(device):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512, "beta_fast": 16}
    config = LlamaConfig(head_dim=64, max_position_embeddings=2048, rope_theta=1e4, rope_scaling=scaling)
    (ours,) = evaluate(device, lambda graph: [ops.rope_frequencies(graph, 32, 1e4, 4, 512, beta_fast=16)], [])
    torch.testing.assert_close(ours, ROPE_INIT_FUNCTIONS["yarn"](config, "cpu")[0], rtol=1e-5, atol=0)


def test_every_portable_op_is_there():
    for family in ("map", "moves", "index", "rows", "scan"):
        headers = list((Path(__file__).parents[2] / "src" / "portable" / family).glob("*.h"))
        structs = re.findall(r"^struct (\w+)", "".join(header.read_text() for header in headers), re.M)
        assert structs and {re.sub(r"\B(?=[A-Z])", "_", name).lower() for name in structs} <= set(dir(ops))


def test_a_scan_gives_its_output_and_then_its_state(device):
    """With no decay, the state gains dt * x * b, and the output is c times the new state."""
    shapes = {"state": 4, "x": 4, "dt": 3, "a": 2, "b": 4, "c": 4}
    arrays = [
        torch.full((1,) * rank, value)
        for rank, value in zip(shapes.values(), (2.0, 3.0, 0.5, 0.0, 4.0, 10.0), strict=True)
    ]
    out, state = evaluate(device, lambda graph, *x: ops.ssm_scan(**dict(zip(shapes, x, strict=True))), arrays)
    assert (out.item(), state.item()) == (80, 8)


def test_every_op_of_the_cpp_api_is_there():
    header = (Path(__file__).parents[2] / "src" / "graph" / "ops.h").read_text()
    declared = set(re.findall(r"^(?:Tensor|Scanned|Routing) (\w+)\(", header, re.M))
    families = {"map", "rearrange", "index", "map_rows", "scan"}
    assert declared - families - set(dir(ops)) == set()
