import os
import re


def test_ends_with_its_counts(skerry, device):
    output = skerry("check", "--device", device, "--op", "get_rows", "--case", "q4_k").stdout
    assert re.fullmatch(r"[1-9]\d* passed, 0 failed", output.splitlines()[-1])


def test_lists_the_ops_when_given_an_unknown_one(skerry):
    assert ", matmul, " in skerry("check", "--device", "reference", "--op", "matmull", status=1).stderr


def test_refuses_a_filter_that_matches_nothing(skerry):
    assert "no case has 'q9'" in skerry("check", "--device", "reference", "--case", "q9", status=1).stderr


def test_bench_prints_time_and_bandwidth(skerry, device):
    output = skerry("check", "--device", device, "--bench", "--op", "copy").stdout
    microseconds, speed = map(float, re.search(r"copy \[8192, 4096\] +(\S+) us +(\S+) GB/s", output).groups())
    read_and_written = 2 * 8192 * 4096 * 4
    assert abs(speed - read_and_written / microseconds / 1e3) < 0.05 + speed / 100


def test_runs_every_instruction_set_unless_one_is_named(skerry):
    def sets(**settings):
        arguments = ["check", "--device", "cpu", "--op", "get_rows", "--case", "q4_k"]
        return re.findall(r"(\w+) kernels", skerry(*arguments, env=os.environ | settings).stdout)

    refusal = skerry("check", "--device", "cpu", env=os.environ | {"SKERRY_CPU_TARGET": "abacus"}, status=1).stderr
    offered = re.search(r"runs \((.*?)\)", refusal).group(1).split(", ")
    assert sets(SKERRY_CPU_TARGET="") == offered
    assert sets(SKERRY_CPU_TARGET=offered[-1]) == offered[-1:]
