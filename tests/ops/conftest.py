import io
import subprocess

import numpy as np
import pytest
import torch


def read_tensors(data):
    stream = io.BytesIO(data)
    while head := stream.read(16):
        is_integer, rank = np.frombuffer(head, np.int64)
        shape = np.frombuffer(stream.read(8 * rank), np.int64)
        values = np.frombuffer(stream.read(4 * shape.prod()), np.int32 if is_integer else np.float32)
        yield torch.tensor(values.reshape(shape))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def op(build_dir):
    """op(name, tensors and numbers...) gives the op's result, by default on the reference."""

    def run(name, *arguments, device="reference"):
        data = b""
        for x in filter(torch.is_tensor, arguments):
            data += np.array([not x.is_floating_point(), x.dim(), *x.shape], np.int64).tobytes()
            data += x.to(torch.float32 if x.is_floating_point() else torch.int32).numpy().tobytes()
        numbers = [str(x) for x in arguments if not torch.is_tensor(x)]
        result = subprocess.run([build_dir / "tests/run_op", device, name, *numbers], input=data, capture_output=True)
        assert result.returncode == 0, result.stderr
        results = list(read_tensors(result.stdout))
        return results[0] if len(results) == 1 else results

    return run
