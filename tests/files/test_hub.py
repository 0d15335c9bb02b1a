"""Downloads from a mock hub, with huggingface_hub as the oracle for the cache's layout."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import huggingface_hub
import pytest
from file_tools import inspect, limit_file_size, under_memory_caps, write_gguf
from mock_hub import REPO, MockHub

WEIGHTS = random.Random(0).randbytes(300_000)
CONFIG = json.dumps({"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 1}).encode()
CHECKPOINT = {"config.json": CONFIG, "tokenizer.json": b"{}", "model.safetensors": WEIGHTS}
UNNEEDED = {"README.md": b"#", "onnx/model.onnx": b"o", "consolidated.safetensors": b"c", "vocab.json": b"[]"}


@pytest.fixture
def hub():
    mock = MockHub()
    mock.files = dict(CHECKPOINT)
    yield mock
    mock.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hf home" / "hub"


@pytest.fixture
def env(hub, cache):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return kept | {
        "HF_HOME": str(cache.parent),
        "HF_ENDPOINT": hub.url + "/",
        "no_proxy": "*",
        "OLLAMA_MODELS": str(cache),
    }


@pytest.fixture
def pull(skerry, env):
    def run(name=REPO, status=0, **options):
        result = skerry("pull", name, env=env, status=status, **options)
        return result.stderr if status else Path(result.stdout.strip())

    return run


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def listed(skerry, env):
    return [model["name"] for model in json.loads(skerry("list", "--json", env=env).stdout)]


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("kind", ["Model", "Tokenizer"])
def test_python_shows_a_download_on_a_terminal(hub, env, program, kind, terminal):
    packages = Path(program).parents[1] / "python"
    hub.pause = 0.7
    reader, writer = os.openpty() if terminal else os.pipe()
    code = f"import skerry, contextlib\nwith contextlib.suppress(skerry.Error): skerry.{kind}('{REPO}')"
    subprocess.run([sys.executable, "-c", code], env=env | {"PYTHONPATH": str(packages)}, stderr=writer, check=True)
    os.write(writer, b".")
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader)
    os.close(writer)
    size = f"{len(WEIGHTS) / 1024:.2f} KiB"
    assert ("model.safetensors" in shown and f"100% {size} of {size}" in shown) if terminal else shown == "."


def test_huggingface_hub_reads_our_cache(hub, pull, cache):
    hub.files |= UNNEEDED
    assert contents(pull()) == CHECKPOINT
    path = huggingface_hub.hf_hub_download(REPO, "model.safetensors", cache_dir=cache, local_files_only=True)
    assert Path(path).read_bytes() == WEIGHTS
    report = huggingface_hub.scan_cache_dir(cache)
    assert not report.warnings and [repo.nb_files for repo in report.repos] == [3]
    hub.transfers.clear()
    huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=hub.url, token=False)
    assert {name for name, _ in hub.transfers} == set(UNNEEDED)


@pytest.mark.parametrize("keeps_listing", [True, False])
def test_we_read_its_cache_without_the_network(skerry, hub, env, cache, tmp_path, keeps_listing):
    hub.files["m-Q8_0.gguf"] = write_gguf(tmp_path / "m.gguf", {}).read_bytes()
    huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=hub.url, token=False)
    if not keeps_listing:
        shutil.rmtree(cache / "models--owner--repo" / "trees")
    hub.requests.clear()
    env |= {"HF_HUB_CACHE": str(cache), "HF_HOME": str(tmp_path / "unused")}
    assert inspect(skerry, f"{REPO}:q8_0", env=env)["metadata"] == {"general.architecture": "llama"}
    assert listed(skerry, env) == [REPO, f"{REPO}:Q8_0"]
    assert hub.requests == []


def test_a_snapshot_that_lacks_a_file_is_completed(skerry, hub, env, pull):
    hub.files["chat_template.jinja"] = b"{{ 1 }}"
    snapshot = pull()
    (snapshot / "chat_template.jinja").resolve().unlink()
    assert listed(skerry, env) == []
    assert contents(pull()) == hub.files


def test_only_the_shards_in_the_index_are_fetched(hub, pull):
    index = json.dumps({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}).encode()
    needed = {"config.json": CONFIG, "model.safetensors.index.json": index}
    needed |= {"one.safetensors": b"1", "two.safetensors": b"2"}
    hub.files = needed | {"consolidated.safetensors": b"3"}
    assert contents(pull()) == needed


def test_an_unsupported_model_is_refused_before_its_weights(hub, pull):
    hub.files["config.json"] = b'{"model_type": "mamba"}'
    assert "mamba" in pull(status=1)
    assert hub.transfers == [("config.json", 0)]


SHARDS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
GGUFS = ["m-BF16.gguf", "mmproj-F16.gguf", "model 1#.f16.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", *SHARDS]


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":F16", ["model 1#.f16.gguf"]),
        (":q8_0", SHARDS),
        (":UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
    ],
)
def test_quant_picks_a_file_and_its_shards(hub, pull, quant, expected):
    hub.files = {name: name.encode() for name in GGUFS}
    assert pull(REPO + quant).read_text() == expected[0]
    assert [name for name, _ in hub.transfers] == expected


def test_wrong_names(skerry, hub, env, pull):
    hub.files = {name: name.encode() for name in GGUFS}
    assert '"Q4_K_M", "Q8_0"' in pull(f"{REPO}:Q4_K", status=1)
    assert "404" in pull("owner/other", status=1)
    hub.requests.clear()
    for name in ["repo", "../repo", "a/b/c", "a/b?c", "a--b/c"]:
        assert "not a hub name" in pull(name, status=1)
    assert "no such file" in skerry("inspect", "models/typo.gguf", env=env, status=1).stderr
    assert hub.requests == []


def test_a_new_revision_fetches_only_what_changed(skerry, hub, env, pull):
    hub.files["m-Q8_0.gguf"] = b"gguf"
    pull(), pull(f"{REPO}:Q8_0")
    hub.commit, hub.files["tokenizer.json"], hub.transfers = "b" * 40, b"{ }", []
    assert pull().name == hub.commit
    assert hub.transfers == [("tokenizer.json", 0)]
    assert listed(skerry, env) == [REPO, f"{REPO}:Q8_0"]


def test_broken_connections_resume(hub, pull):
    hub.edit_body = lambda name, body: body[:70_000]
    assert contents(pull()) == CHECKPOINT
    assert [first for name, first in hub.transfers if name == "model.safetensors"] == [*range(0, 300_000, 70_000)]


def test_a_server_that_makes_no_progress_is_given_up(hub, pull):
    hub.edit_body, hub.honours_ranges = lambda name, body: body[:70_000], False
    assert "cannot fetch" in pull(status=1)


@pytest.mark.parametrize("then", ["resumes", "range is ignored", "part is damaged"])
def test_a_full_disk_leaves_a_part_to_continue(skerry, hub, env, pull, cache, then):
    assert "cannot write" in pull(status=1, preexec_fn=limit_file_size(100_000))
    assert not list(cache.rglob("model.safetensors")) and listed(skerry, env) == []
    [part] = cache.rglob("*.incomplete")
    if then == "part is damaged":
        part.write_bytes(bytes(100_000))
    hub.honours_ranges, hub.transfers = then != "range is ignored", []
    assert contents(pull()) == CHECKPOINT and not part.exists()
    expected = {"resumes": [100_000], "range is ignored": [0], "part is damaged": [100_000, 0]}
    assert [first for _, first in hub.transfers] == expected[then]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_pull_is_continued(program, hub, env, pull, cache, number):
    def interrupt_the_second_part(name, body):
        if hub.transfers[-1] == ("model.safetensors", 100_000):
            process.send_signal(number)
            process.wait()
        return body[:100_000]

    hub.edit_body = interrupt_the_second_part
    command = [program, "pull", REPO]
    process = subprocess.Popen(command, env=env, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.wait(60) == -number and not list(cache.rglob("model.safetensors"))
    hub.edit_body, hub.transfers = lambda name, body: body, []
    assert contents(pull()) == CHECKPOINT
    assert hub.transfers == [("model.safetensors", 100_000)]


def test_too_little_memory_loses_nothing(program, hub, env, pull, cache):
    hub.files = {"m.gguf": WEIGHTS * 10}
    messages = set()
    for message in under_memory_caps(program, "pull", REPO, env=env, step=1 << 19):
        assert not list(cache.rglob("m.gguf"))
        messages.add(message)
    assert messages and all("memory" in message.lower() for message in messages), messages
    assert pull().read_bytes() == WEIGHTS * 10 and hub.transfers.count(("m.gguf", 0)) == 1


@pytest.mark.parametrize("victim", ["tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize(("fault", "damage"), [("hash", lambda body: body[::-1]), ("more than", lambda body: body * 2)])
def test_wrong_content_never_enters_the_cache(hub, pull, cache, victim, fault, damage):
    hub.edit_body = lambda name, body: damage(body) if name == victim else body
    message = pull(status=1)
    assert f"{victim} " in message and fault in message.rpartition(victim)[2]
    assert not list(cache.rglob(victim))
    hub.edit_body = lambda name, body: body
    assert contents(pull()) == CHECKPOINT


def test_the_token_goes_only_to_the_hub(hub, env, pull):
    hub.token = "made_up"
    assert "HF_TOKEN" in pull(status=1)
    env["HF_TOKEN"] = "made_up\r\n"
    pull()
    stored = [headers for host, _, headers in hub.requests if host == "storage"]
    assert stored and "made_up" not in str(stored)
    env["HF_TOKEN"] = "made_up\r\nX-Other: 1"
    assert "made_up" not in pull(status=1)


@pytest.mark.parametrize("field", ["relative path", "absolute path", "oid", "commit"])
def test_names_from_the_server_stay_in_the_cache(hub, pull, tmp_path, field):
    hub.files = {"m.gguf": b"gguf"}
    edits = {"relative path": {"path": "../../../../m.gguf"}, "absolute path": {"path": f"{tmp_path}/m.gguf"}}
    edits |= {"oid": {"lfs": {"oid": "../../../m.gguf"}}, "commit": {}}
    hub.edit_entry = lambda item: item | edits[field]
    if field == "commit":
        hub.commit = "../../.."
    message = pull(status=1)
    assert "unsafe file name" in message or "malformed" in message
    assert contents(tmp_path) == {}


def test_concurrent_pulls_share_one_download(program, hub, env):
    hub.edit_body = lambda name, body: time.sleep(0.1) or body
    pulls = [subprocess.Popen([program, "pull", REPO], env=env, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    for process in pulls:
        assert contents(Path(process.communicate(timeout=60)[0].strip())) == CHECKPOINT
        assert process.returncode == 0
    assert sorted(name for name, _ in hub.transfers) == sorted(CHECKPOINT)
