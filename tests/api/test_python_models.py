import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import skerry

GREEDY = {"temperature": 0}


@pytest.fixture(scope="module")
def model(smollm, device):
    return skerry.Model(smollm, device=device, threads=1, context=1024)


def test_chat_matches_transformers(model, oracle):
    chat = oracle["chat"]
    assert model.render_chat(chat["messages"]) == chat["rendered"]
    answer = model.generate(chat["messages"], **GREEDY)
    assert (answer.text, answer.tokens, answer.reason) == (chat["text"], chat["tokens"], "end_token")


def test_the_cache_may_be_quantised(smollm, device, oracle):
    chat = oracle["chat"]
    model = skerry.Model(smollm, device=device, threads=1, context=256, cache_type_k="q8_0", cache_type_v="q8_0")
    assert model.generate(chat["messages"], max_tokens=4, **GREEDY).tokens == chat["tokens"][:4]
    with pytest.raises(skerry.Error, match="got f16 and bf16"):
        skerry.Model(smollm, device=device, cache_type_v="bf16")


def test_a_model_drafts_for_itself(smollm, device, oracle):
    chat = oracle["chat"]
    model = skerry.Model(smollm, device=device, threads=1, context=256, draft=smollm, draft_tokens=2)
    answer = model.generate(chat["messages"], max_tokens=4, **GREEDY)
    assert (answer.tokens, answer.drafted_tokens, answer.accepted_tokens) == (chat["tokens"][:4], 2, 2)
    with pytest.raises(skerry.Error, match="snapshots cannot be negative"):
        skerry.Model(smollm, device=device, snapshot_bytes=-1)


@pytest.mark.parametrize(
    "options",
    [{"tensor_split": [1, 2]}, {"split_mode": "tensor"}, {"device": "no such device", "gpu_layers": 0}],
    ids=str,
)
def test_a_divided_model_gives_the_same_answer(options, smollm, device, oracle):
    model = skerry.Model(smollm, threads=1, context=256, **{"device": f"{device},{device}"} | options)
    assert model.generate(oracle["chat"]["messages"], max_tokens=4, **GREEDY).tokens == oracle["chat"]["tokens"][:4]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"split_mode": "diagonal"}, "none, layer or tensor"),
        ({"tensor_split": [1, 1]}, "a share for each of the 1 devices"),
        ({"tensor_split": [1], "split_mode": "tensor"}, "takes no shares"),
        ({"gpu_layers": -2}, "layers cannot be negative, but is -2"),
        ({"cpu_expert_layers": -3}, "layers cannot be negative, but is -3"),
        ({"gpu_bytes": -4}, "memory cannot be negative, but is -4"),
        ({"bus_speed": -5}, "speed should be from 0"),
    ],
)
def test_a_bad_division_is_refused(options, words, distilgpt2):
    with pytest.raises(skerry.Error, match=words):
        skerry.Model(distilgpt2, device="cpu", **options)


def test_an_answer_obeys_a_schema_or_a_grammar(model):
    assert model.generate("Hi", json_schema={"enum": [1, "x"]}).text in ("1", '"x"')
    assert model.generate("Hi", grammar='root ::= " yes" | "no"').text in (" yes", "no")


def test_text_and_tokens_continue_as_in_transformers(model, oracle):
    expected = oracle["text"]
    stream = model.stream(expected["prompt"], max_tokens=16, **GREEDY)
    pieces = list(stream)
    assert "".join(pieces) == expected["text"] and len(pieces) == 16
    assert (stream.finish().tokens, stream.finish().reason) == (expected["tokens"], "max_tokens")
    tokens = model.tokenizer.encode(expected["prompt"])
    stopped = model.generate(tokens, stop="x, se", **GREEDY)
    assert (stopped.text, stopped.reason) == (expected["text"].split("x, se")[0], "stop_string")


def test_tokenizer_matches_transformers(smollm, oracle_tokenizer):
    tokenizer = skerry.Tokenizer(smollm)
    text = "Skerries  – små øer 🌊\r\n\ta\0b<|im_end|>"
    ids = tokenizer.encode(text, parse_control=True)
    assert ids == oracle_tokenizer.encode(text)
    assert tokenizer.decode(ids, show_control=True) == text
    assert tokenizer.eos not in tokenizer.encode(text)
    assert (len(tokenizer), tokenizer.eos) == (len(oracle_tokenizer), oracle_tokenizer.eos_token_id)
    part = tokenizer.encode("🌊")[:1]
    assert tokenizer.decode(part) == oracle_tokenizer.decode(part) == "\ufffd"


def test_options_reach_the_sampler(model):
    def draw(**options):
        return model.generate("Once", max_tokens=4, **options).tokens

    hot = {"temperature": 5, "top_k": 0, "top_p": 1, "min_p": 0}
    assert draw(seed=1, **hot) == draw(seed=1, **hot) != draw(seed=2, **hot)
    assert draw(logit_bias={1234: 1000}, top_p=None) == [1234] * 4


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        ("a " * 2000, {}, skerry.Error, "context holds only 1024"),
        ([], {}, skerry.Error, "no tokens"),
        ([1 << 20], {}, skerry.Error, "a token should be from 0"),
        ([{"content": "Hi"}], {}, skerry.Error, "role"),
        ("Hi", {"temperature": -1}, skerry.Error, "temperature"),
        ("Hi", {"temprature": 1}, TypeError, "no option named 'temprature'"),
        ("Hi", {"top_k": "many"}, TypeError, "top_k cannot be 'many'"),
        ("Hi", {"tools": []}, TypeError, "need a list of messages"),
        (b"Hi", {}, TypeError, "not bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_are_refused(model, prompt, options, error, words):
    with pytest.raises(error, match=words):
        model.generate(prompt, **options)


def test_a_base_model_chats_only_with_a_template(distilgpt2, device):
    messages = [{"role": "user", "content": "Hi"}]
    with pytest.raises(skerry.Error, match="has no chat template"):
        skerry.Model(distilgpt2, device=device).generate(messages)
    model = skerry.Model(distilgpt2, device=device, chat_template="{{ greeting }} {{ messages[0].content }}")
    assert model.render_chat(messages, template_variables={"greeting": "Oh"}) == "Oh Hi"


@pytest.mark.parametrize("dropped", [True, False])
def test_a_dropped_stream_runs_no_further(model, dropped):
    """Another request steps the engine. How far the first one got shows in what the cache then holds of it."""
    prompt = model.tokenizer.encode(f"{dropped}: 1, 2, 3, 4,")
    stream = model.stream(prompt, max_tokens=40, **GREEDY)
    next(stream)
    if dropped:
        del stream
    model.generate("Meanwhile", max_tokens=80, ignore_eos=True, seed=1)  # it must last longer, even with drafts
    probe = prompt + model.tokenizer.encode("".join(f" {n}," for n in range(5, 30)))
    assert (model.generate(probe, max_tokens=1).reused_tokens <= len(prompt) + 1) == dropped


def test_cancel_ends_a_stream_that_another_thread_reads(model):
    stream = model.stream("Hi", ignore_eos=True)
    next(stream)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(stream.finish)
        stream.cancel()
    assert answer.result().reason == "cancelled"


def test_threads_share_a_model(model, oracle):
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda _: model.generate(oracle["text"]["prompt"], max_tokens=16, **GREEDY), range(4))
    assert [answer.text for answer in answers] == [oracle["text"]["text"]] * 4


def test_generating_releases_the_gil(model):
    """With so long an interval, the other thread runs only if the generating one lets go."""
    go, ran = threading.Lock(), []
    go.acquire()
    other = threading.Thread(target=lambda: (go.acquire(), ran.append(True)))
    stream = model.stream("Hi", max_tokens=8, ignore_eos=True)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.release()
        stream.finish()
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_ctrl_c_stops_generate_and_leaves_the_model_usable(smollm, with_package):
    script = """if True:
        import signal, sys, threading, skerry
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = skerry.Model(sys.argv[1], device="cpu", threads=1, max_sequences=1)
        try:
            threading.Timer(0.3, print, ["ready"], {"flush": True}).start()
            model.generate("Hi", ignore_eos=True)
        except KeyboardInterrupt:
            print(model.generate("Hi", max_tokens=1).reason)
    """
    command = [sys.executable, "-c", script, smollm]
    with subprocess.Popen(command, env=with_package, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "max_tokens\n"  # filling the context would take minutes
        finally:
            child.kill()


def test_a_daemon_thread_may_be_generating_at_exit(smollm, with_package):
    script = """if True:
        import os, sys, threading, time, skerry
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        os.reminder = SlowToGo()
        stream = skerry.Model(sys.argv[1], device="cpu", threads=1).stream("Hi", ignore_eos=True)
        threading.Thread(target=stream.finish, daemon=True).start()
        time.sleep(0.1)
    """
    subprocess.run([sys.executable, "-c", script, smollm], env=with_package, check=True, timeout=60)
