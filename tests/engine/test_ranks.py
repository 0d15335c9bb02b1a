"""A model that is split over ranks, against the same model in one piece and against the publishers' code."""

import contextlib
import functools
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import test_families
import test_qwen4exp
import test_qwen35
import transformers
from random_families import SIZES, clear_cut_sequences, randomise, save, write_synthetic

HERE = Path(__file__).parent
MPIRUN = HERE.parents[1] / ".env" / "mpi" / "bin" / "mpirun"
LAUNCH = ["--allow-run-as-root", "--oversubscribe"]
MODES = ["layer", "tensor"]

# A sum in another order moves a few cached values to the next f16. For TUNED, see test_against_transformers.py.
SAME, TUNED = 2e-3, 2e-2
LENGTHS = [70, 3, 20]

FIVE_LAYERS = dict(num_hidden_layers=5, num_attention_heads=8, num_key_value_heads=4, head_dim=16)
RECURRENT = dict(layer_types=[test_qwen35.LINEAR] * 3 + [test_qwen35.FULL, test_qwen35.LINEAR], head_dim=32)
KINDS = {
    "dense": ("qwen2", dict(num_attention_heads=6, num_key_value_heads=3, tie_word_embeddings=True)),
    "experts": ("qwen3_moe", dict(num_experts=8, num_experts_per_tok=2, moe_intermediate_size=64, norm_topk_prob=True)),
    "recurrent": ("qwen3_5_text", test_qwen35.HYBRID | FIVE_LAYERS | RECURRENT | dict(linear_num_key_heads=3)),
}


def joined(rows):
    return np.concatenate([row[:length] for row, length in zip(rows, LENGTHS, strict=True)])


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A model's folder, three sequences end to end, and the publisher's logits for them."""

    @functools.cache
    def make(name):
        kind, settings = KINDS[name]
        config = transformers.AutoConfig.for_model(kind, **SIZES | FIVE_LAYERS | settings)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        model = test_qwen35.randomise_hybrid(model) if name == "recurrent" else randomise(model)
        ids, expected = clear_cut_sequences(model, len(LENGTHS), max(LENGTHS))
        return save(model, tmp_path_factory.mktemp(name)), joined(ids), joined(expected)

    return make


def launcher(ranks):
    return [MPIRUN, *LAUNCH, "-n", ranks] if ranks > 1 else []


def call(*command, **options):
    options = dict(capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL) | options
    return subprocess.run(list(map(str, command)), **options)


def output_of(*command):
    result = call(*command)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def split_logits(program, tmp_path):
    def run(before, model, ids, *options, device="cpu"):
        out = tmp_path / "logits.f32"
        arguments = ["--ids", ",".join(map(str, ids)), "--lengths", ",".join(map(str, LENGTHS)), "--batch", 23]
        run.output = output_of(*before, program, "logits", model, "-o", out, "--device", device, *arguments, *options)
        return np.fromfile(out, "<f4").reshape(len(ids), -1)

    return run


@pytest.mark.parametrize("name", KINDS)
def test_two_and_four_ranks_give_the_logits_of_one(name, case, split_logits, relative_error):
    model, ids, expected = case(name)
    alone = split_logits([], model, ids)
    assert relative_error(alone, expected) < TUNED
    for ranks in [2, 4]:
        for mode in MODES:
            error = relative_error(split_logits(launcher(ranks), model, ids, "-sm", mode), alone)
            print(f"{ranks} ranks, by {mode}: error {error:.6f}")
            assert error < SAME, (ranks, mode)


@pytest.mark.parametrize("mode", MODES)
def test_ranks_in_two_network_namespaces(mode, case, split_logits, relative_error):
    namespace = ["unshare", "--map-root-user", "--net"]
    if call(*namespace, "true").returncode != 0:
        pytest.skip("this user may not make a network namespace")
    model, ids, _ = case("dense")
    split = split_logits([*namespace, HERE / "two_hosts.sh", MPIRUN, LAUNCH[0], "-n", 2], model, ids, "-sm", mode)
    assert int(split_logits.output) > split.nbytes / 3  # the far rank computes the logits, or half of them
    assert relative_error(split, split_logits([], model, ids)) < SAME


FAMILIES = {
    name: functools.partial(family.case, name)
    for family in (test_families, test_qwen35)
    for name in family.CONFIGURATIONS
} | {"qwen4exp": test_qwen4exp.case}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_splits_by_tensors(name, split_logits, relative_error, tmp_path):
    model, ids, expected = FAMILIES[name]()
    split = split_logits([], save(model, tmp_path / "model"), joined(ids), "-sm", "tensor", device="cpu,cpu,cpu")
    assert relative_error(split, joined(expected)) < TUNED


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the simulator")
def test_metal_sums_between_command_buffers(case, logits, skerry, relative_error, tmp_path):
    model, ids, _ = case("dense")
    alone = logits(model, ids[:2])
    options = ["--ids", f"{ids[0]},{ids[1]}", "--device", "metal-sim,metal-sim", "-sm", "tensor"]
    skerry("logits", model, "-o", tmp_path / "out", *options)
    assert relative_error(np.fromfile(tmp_path / "out", "<f4").reshape(2, -1), alone) < SAME


@pytest.mark.parametrize("shape", ["qwen3-30b-a3b", "qwen35-35b-a3b"])
def test_quantised_matrices_are_cut_between_blocks(shape, synth, skerry, tmp_path):
    write_synthetic(synth, tmp_path / "model.gguf", shape, 4)

    def logits(devices):
        arguments = ["--ids", "5,6,7", "--batch", 2, "-o", tmp_path / "out", "--device", devices, "-sm", "tensor"]
        skerry("logits", tmp_path / "model.gguf", *arguments)
        return np.fromfile(tmp_path / "out", "<f4")

    alone = logits("reference")
    assert np.abs(logits("reference,reference,reference") - alone).max() < SAME * alone.std()


@pytest.mark.parametrize("mode", MODES)
def test_run_answers_once_and_counts_each_ranks_weights(mode, large_model, program, tmp_path):
    """The prompt takes several steps, which a split by layers pipelines."""

    def run(ranks):
        options = ["--raw", "-n", 2, "--temp", 0, "--ignore-eos", "--stats", tmp_path / "stats", "--device", "cpu"]
        command = [*launcher(ranks), program, "run", large_model, "hello", "-c", 64, "-b", 1, *options, "-sm", mode]
        return call(*command, text=False).stdout, json.loads((tmp_path / "stats").read_text())["weight_bytes"]

    (alone, [whole]), (answer, shares) = run(1), run(2)
    assert answer == alone != b""
    assert len(shares) == 2 and max(shares) < 0.55 * whole and sum(shares) >= whole


def test_no_part_of_an_answer_goes_to_standard_error(synth, program, tmp_path):
    """mpirun did that to about one answer in five, when it got unfinished lines."""
    model = write_synthetic(synth, tmp_path / "model.gguf", "llama-1b", 2, "f16")
    command = [*launcher(2), program, "run", model, "Hi", "--temp", 0, "-n", 8, "-c", 128, "--device", "cpu"]
    results = [call(*command) for _ in range(12)]
    assert len({result.stdout for result in results}) == 1
    assert all(result.stderr.splitlines()[-1].startswith("[prompt:") for result in results)


@pytest.mark.parametrize("mode", MODES)
def test_drafts_are_checked_and_rolled_back_across_ranks(mode, synth, program, tmp_path):
    """A head's random drafts are nearly all rejected, and those of the model itself all accepted."""
    model = write_synthetic(synth, tmp_path / "model.gguf", "qwen35-0.8b", 4, "f16", mtp=True)

    def run(ranks, draft):
        options = ["--temp", 0, "-n", 8, "-c", 128, "--device", "cpu", "--stats", tmp_path / "stats", "-sm", mode]
        answer = output_of(*launcher(ranks), program, "run", model, "Hi", *options, "--draft", draft)
        counts = json.loads((tmp_path / "stats").read_text())
        return answer, counts["drafted_tokens"], counts["accepted_tokens"]

    plain = run(2, "none")[0]
    answer, drafted, accepted = run(2, "mtp")
    assert answer == plain and drafted > accepted
    answer, drafted, accepted = run(2, model)
    assert answer == plain and drafted == accepted > 0


def test_bench_profiles_the_sums(case, program):
    options = ["-p", 0, "-n", 4, "-r", 1, "--json", "--profile", "-sm", "tensor", "--device", "cpu"]
    result = json.loads(output_of(*launcher(2), program, "bench", case("experts")[0], *options))
    assert sum(row["count"] for row in result["profile"] if row["step"] == "sum of ranks") == 1 + 2 * 5


def test_a_chat_at_mpiruns_terminal_answers_each_line(synthetic, program):
    ours, theirs = pty.openpty()
    command = [*launcher(2), program, "run", synthetic("q8_0"), "-n", 3, "--temp", 0, "--device", "cpu", "-c", 256]
    with subprocess.Popen(["setsid", "--ctty", *map(str, command)], stdin=theirs, stdout=subprocess.PIPE) as job:
        try:
            os.write(ours, b"hello\n")
            assert select.select([job.stdout], [], [], 30)[0] and job.stdout.readline().strip()
            os.write(ours, b"\x04")
            assert job.wait(60) == 0
        finally:
            job.terminate()


def test_faults_are_told_once_and_end_the_job(synthetic, program, tmp_path):
    result = call(*launcher(2), program, "run", tmp_path / "absent.gguf", "hello")
    assert result.returncode == 1 and result.stderr.count("skerry: ") == 1
    result = call(*launcher(2), program, "run", synthetic("q8_0"), "hello", "--device", "cpu,reference")
    assert result.returncode == 1 and "the same kind of device" in result.stderr
    without_library = os.environ | dict(OMPI_COMM_WORLD_SIZE="2", OMPI_LIBDIR_LOC=str(tmp_path))
    result = call(program, "devices", env=without_library)
    assert result.returncode == 1 and "Open MPI cannot be used" in result.stderr


def test_a_rank_with_another_file_is_refused(synthetic, program, tmp_path):
    """/proc/self/cwd is one path that leads each rank to a file of its own."""
    command = []
    for folder, mix in [("first", "q8_0"), ("second", "q4_0")]:
        (tmp_path / folder).mkdir()
        synthetic(mix).rename(tmp_path / folder / "model.gguf")
        command += [":", "-n", 1, "--wdir", tmp_path / folder, program, "run", "/proc/self/cwd/model.gguf", "hello"]
    result = call(MPIRUN, *LAUNCH, *command[1:])
    assert result.returncode == 1 and "rank 1: /proc/self/cwd/model.gguf is not the same file" in result.stderr


class Job:
    """A server under mpirun."""

    def __init__(self, process, log):
        self.process, self.log = process, log
        deadline = time.monotonic() + 120
        while "loaded " not in log.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        self.port = re.search(r"listening on \S+:(\d+)", log.read_text())[1]
        children = "".join(path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/children"))
        self.ranks = sorted(map(int, children.split())) or [process.pid]

    def complete(self):
        body = json.dumps(dict(prompt="hello", n_predict=4, temperature=0)).encode()
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/completion", body, timeout=120) as answer:
            return json.load(answer)["tokens_predicted"]

    def peak_bytes(self):
        status = [Path(f"/proc/{rank}/status").read_text() for rank in self.ranks]
        return np.array([1024 * int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in status])

    def processor_seconds(self):
        fields = [Path(f"/proc/{rank}/stat").read_text().split() for rank in self.ranks]
        return sum(int(each[13]) + int(each[14]) for each in fields) / os.sysconf("SC_CLK_TCK")


@pytest.fixture
def serve(program, tmp_path):
    @contextlib.contextmanager
    def start(ranks, model, mode):
        options = ["--port", 0, "-c", 256, "-b", 16, "--device", "cpu", "-sm", mode]
        command = list(map(str, [*launcher(ranks), program, "serve", model, *options]))
        with open(tmp_path / "log", "w") as log, subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log) as job:
            try:
                yield Job(job, tmp_path / "log")
            finally:
                job.terminate()

    return start


@pytest.fixture(scope="module")
def large_model(synth, tmp_path_factory):
    """Sixteen layers and 260 MB, beside which a process's own memory is small."""
    model = synth.Model("llama", "q8_0", 16, 1024, 2048)
    synth.dense(model, 16, 4, 64, 4096, tied=True)
    path = tmp_path_factory.mktemp("large") / "model.gguf"
    synth.write(str(path), "llama", model)
    yield path
    path.unlink()


@pytest.mark.parametrize("mode", MODES)
def test_each_rank_of_a_server_holds_about_its_share(mode, serve, large_model, case):
    peaks = []
    for model in [case("dense")[0], large_model]:
        with serve(4, model, mode) as job:
            assert job.complete() == 4
            peaks.append(job.peak_bytes())
    shares = (peaks[1] - peaks[0]) / large_model.stat().st_size
    print(f"by {mode}: {shares.round(3)} of the file, beside {peaks[0] >> 20} MiB")
    assert len(shares) == 4 and shares.min() > 0.2 and shares.max() < 0.32


@pytest.mark.parametrize(("mode", "victim"), [("layer", 0), ("tensor", 1)])
def test_idle_ranks_rest_and_a_dead_one_ends_the_job(mode, victim, serve, case):
    with serve(2, case("dense")[0], mode) as job:
        job.complete()
        time.sleep(0.3)
        before = job.processor_seconds()
        time.sleep(1)
        assert job.processor_seconds() - before < 0.1
        assert job.complete() == 4
        os.kill(job.ranks[victim], signal.SIGKILL)
        assert job.process.wait(60) != 0
        assert re.search(rf"rank {victim} .*\ssignal 9", job.log.read_text(), re.S)
