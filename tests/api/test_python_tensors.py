import gc
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import skerry
from skerry import ops

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def devices(device):
    return [skerry.Device(device, threads=1)]


def doubling(devices, shape):
    graph = skerry.Graph()
    graph.output(2 * graph.input(shape))
    return skerry.Plan(graph, devices)


def test_a_network_over_two_devices_matches_numpy(devices):
    both = [*devices, skerry.Device("reference")]
    first, second, values = rng.normal(size=(32, 16)), rng.normal(size=(8, 32)), rng.normal(size=(3, 16))
    far = skerry.Variable(second, use="matmul")
    both[1].load(far)
    graph = skerry.Graph()
    hidden = ops.matmul(graph.input((3, 16)), graph.variable(skerry.Variable(first, use="matmul")))
    graph.output(ops.matmul(ops.silu(hidden + 1), graph.variable(far)))
    plan = skerry.Plan(graph, both, watch=lambda what: what.node == hidden.node)
    del graph, far
    gc.collect()

    seen = []
    (result,) = plan.run([values], observer=lambda what, array: seen.append((what.op, array)))
    expected = values @ first.T
    assert [op for op, _ in seen] == ["matmul f32"]
    assert_allclose(seen[0][1], expected, atol=2e-2)  # a GPU may round the operands to f16
    assert_allclose(result, ((expected + 1) / (1 + np.exp(-expected - 1))) @ second.T, atol=0.1)
    assert plan.splits == 2 and "split 2 on reference: 1 launch, 384 bytes copied in" in str(plan)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


BLOCK = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, lambda a: torch.tensor(a.copy()).double()])
@pytest.mark.parametrize(
    "array",
    [
        BLOCK,
        BLOCK.T,
        BLOCK[::-1, :, ::-2],
        BLOCK[0, 0, 1, 2, ...],
        BLOCK[:, :0],
        np.broadcast_to(BLOCK[1, 1, 1], (3, 5)),
    ],
    ids=["dense", "transposed", "reversed", "scalar", "empty", "read-only"],
)
def test_arrays_go_in_and_out(devices, wrap, array):
    plan = doubling(devices, array.shape)
    (result,) = plan.run([wrap(array)])
    plan.run([np.zeros(array.shape)])
    assert_array_equal(torch.from_dlpack(result).numpy(), 2 * array, strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_weights_keep_their_type(devices, dtype):
    table = torch.randn(4, 32).to(dtype)
    variable = skerry.Variable(table)
    assert (variable.type, variable.shape) == ("f16" if dtype == torch.float16 else "bf16", (4, 32))
    graph = skerry.Graph()
    graph.output(ops.get_rows(graph.variable(variable), graph.input((2,), "i32")))
    assert_array_equal(skerry.Plan(graph, devices).run([np.array([3, 0])])[0], table[[3, 0]].float())


def test_quantised_weights_come_from_a_file(devices, tmp_path):
    kind = gguf.GGMLQuantizationType.Q4_0
    blocks = gguf.quantize(rng.normal(size=(4, 64)).astype(np.float32), kind)
    writer = gguf.GGUFWriter(tmp_path / "my weights.gguf", "mine")
    writer.add_tensor("table", blocks, raw_dtype=kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    file = skerry.WeightFile(tmp_path / "my weights.gguf")
    assert file.names == ["table"]
    graph = skerry.Graph()
    graph.output(ops.get_rows(graph.variable(file.variable("table")), graph.input((4,), "i32")))
    del file
    assert_array_equal(skerry.Plan(graph, devices).run([np.arange(4)])[0], gguf.dequantize(blocks, kind))


def test_threads_share_a_plan_and_a_device(devices):
    plans = [doubling(devices, (1 << 16,)) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: set(plans[n % 2].run([np.full(1 << 16, float(n))])[0][::64]), range(64))
    assert list(results) == [{2.0 * n} for n in range(64)]


def test_an_observer_that_raises_leaves_the_plan_usable(devices):
    graph = skerry.Graph()
    graph.output(-graph.input(()))
    plan = skerry.Plan(graph, devices, watch=lambda what: True)
    with pytest.raises(ZeroDivisionError):
        plan.run([np.ones(())], lambda what, array: 1 // 0)
    with pytest.raises(skerry.Error, match="cannot run its own plan"):
        plan.run([np.ones(())], lambda what, array: plan.run([array]))
    assert plan.run([np.ones(())]) == [-1]


def test_an_empty_graph_runs():
    assert skerry.Plan(skerry.Graph()).run() == []


def test_mistakes_are_named(devices):
    graph = skerry.Graph()
    x = graph.input((2, 3))
    plan = doubling(devices, (2,))
    for mistake, words in [
        (lambda: x + graph.input((4,)), r"cannot broadcast \[2, 3\] with \[4\]"),
        (lambda: x + skerry.Graph().input((2, 3)), "one graph"),
        (lambda: x + np.ones((2, 3)), "must first become a Variable"),
        (lambda: ops.rms_norm(x, eps=1), "there is no 'eps' in rms_norm"),
        (lambda: graph.input((1,) * 5), "at most 4 axes"),
        (lambda: plan.run([]), "has 1 inputs, got 0"),
        (lambda: plan.run([np.ones(3)]), r"must be f32 \[2\], got f32 \[3\]"),
        (lambda: plan.run([np.arange(2)]), r"got i32 \[2\]"),
        (lambda: plan.run([np.ones(2, np.uint8)]), "must hold"),
        (lambda: skerry.Variable(np.array([1 << 40])), "fit in 32 bits"),
        (lambda: skerry.Variable.zeros((3,), "q4_0"), "multiple of 32"),
        (lambda: skerry.Device("abacus"), "abacus"),
    ]:
        with pytest.raises(skerry.Error, match=words):
            mistake()
