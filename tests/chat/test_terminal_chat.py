"""`skerry run` without a prompt, through a pseudo-terminal."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios

import pytest

UP, LEFT, BACKSPACE, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x7f", "\x03", "\x04"
PROMPT = r"\x1b\[\?2004h> "
# Rejects each message with its exact text, which shows what the editor read.
ECHO = "{% set m = messages[-1].content %}{{ m if m == 'Hello' else raise_exception('got ' ~ m | tojson(true)) }}"


class Terminal:
    def __init__(self, command, environment):
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self.unread = b""

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Returns the output up to the end of the next match."""
        while not (match := re.search(pattern.encode(), self.unread)):
            assert select.select([self.master], [], [], 120)[0], f"waited for {pattern!r}, saw {self.unread!r}"
            self.unread += os.read(self.master, 65536)
        seen, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return seen.decode(errors="replace")

    def send(self, keys):
        self.type(keys + "\r")
        return self.expect(PROMPT)

    def read_by_editor(self, keys):
        return json.loads(re.search(r'got (".*")', self.send(keys))[1])

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)


@pytest.fixture
def start(program, smollm, device, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG", "XDG_"))}
    environment |= {"HOME": str(tmp_path), "TERM": "xterm"}
    with contextlib.ExitStack() as terminals:

        def start(*arguments, template=None, model=smollm):
            if template:
                (tmp_path / "template.jinja").write_text(template)
                arguments += ("--chat-template-file", tmp_path / "template.jinja")
            command = [program, "run", model, "--device", device, "-t", 1, "--temp", 0, *arguments]
            terminal = terminals.enter_context(contextlib.closing(Terminal(command, environment)))
            terminal.expect(PROMPT)
            return terminal

        yield start


def counts(output):
    """The tokens of the prompt, those of them that were cached, and those of the answer."""
    match = re.search(r"prompt: (\d+) tokens(?: \((\d+) cached\))?.*answer: (\d+) tokens", output)
    return tuple(int(number or 0) for number in match.groups())


def test_editing_and_several_lines(start):
    chat = start(template=ECHO)
    assert chat.read_by_editor(f"日本x語🙂{BACKSPACE}{LEFT}{BACKSPACE}é") == "日本é語"
    assert chat.read_by_editor("\x1b[200~if x:\r\t/exit\r\nend\x1b[201~!") == "if x:\n\t/exit\nend!"
    assert chat.read_by_editor("one\x1b\rtwo") == "one\ntwo"
    assert chat.read_by_editor("one\\\rtwo") == "one\ntwo"
    assert chat.read_by_editor('"""\rone\\\r\rtwo\r"""') == "one\\\n\ntwo"
    assert chat.read_by_editor('\x1b[200~"""Doc."""\rx = \\\x1b[201~') == '"""Doc."""\nx = \\'
    assert chat.read_by_editor("/etc/hosts is empty") == "/etc/hosts is empty"
    long_text = "A line of pasted text.\n" * 80 + "End"
    assert chat.read_by_editor(f"\x1b[200~{long_text}\x1b[201~") == long_text


def test_history_is_private_and_outlives_the_chat(start, tmp_path):
    first, second = start(template=ECHO), start(template=ECHO)
    first.send("où\x1b\rlà")
    second.send("meanwhile")
    first.type(CTRL_D)
    assert first.process.wait(60) == 0
    assert (tmp_path / ".local/state/skerry/history").stat().st_mode & 0o777 == 0o600
    assert start(template=ECHO).read_by_editor(UP + UP) == "où\nlà"


def test_turns_are_cached_and_commands_work(start):
    chat = start("-n", 6, "-c", 256)
    prompt, _, answer = counts(chat.send("Hi"))
    longer, cached, _ = counts(chat.send("And?"))
    assert longer > cached >= prompt + answer - 1
    assert "Forgot" in chat.send("/undo")
    assert counts(chat.send("And?"))[0] == longer
    assert "/clear" in chat.send("/help")
    assert "no command /nope" in chat.send("/nope")
    chat.send("/clear")
    assert counts(chat.send("Hi"))[0] == prompt
    chat.type("/exit\r")
    assert chat.process.wait(60) == 0


def test_ctrl_c_stops_the_answer_and_keeps_the_chat(start):
    chat = start("--ignore-eos", "-c", 2048)

    def interrupted_answer():
        chat.type("Count.\r")
        chat.expect(r"\x1b\[\?2004l.")
        chat.type(CTRL_C)
        output = chat.expect(PROMPT)
        assert "[stopped]" in output
        return counts(output)

    prompt, _, answer = interrupted_answer()
    assert termios.tcgetattr(chat.master)[6][termios.VINTR] != CTRL_C.encode()  # as a signal it could be lost
    for _ in range(20):  # it comes while the editor is still echoing
        chat.type("dropped " * 20)
        chat.expect("dropped")
        chat.type(CTRL_C)
        assert "Ctrl-D or /exit" in chat.expect(PROMPT)
    assert interrupted_answer()[0] > prompt + answer


def test_full_context_loses_nothing(start):
    chat = start("-n", 4, "-c", 96)
    prompt, _, _ = counts(chat.send("Hi"))
    assert "The context is full" in chat.send("word " * 100)
    assert counts(chat.send("And?"))[1] >= prompt


def test_output_cannot_drive_the_terminal(start, skerry, smollm, tmp_path):
    # A model that writes ESC where it means 5.
    model = tmp_path / "model"
    model.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer_config.json"):
        (model / name).symlink_to(smollm / name)
    tokenizer = json.loads((smollm / "tokenizer.json").read_bytes())
    vocabulary, escape = tokenizer["model"]["vocab"], chr(0x100 + 0x1B)
    vocabulary["5"], vocabulary[escape] = vocabulary[escape], vocabulary["5"]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    arguments = ("--raw", "-n", 3, "-c", 64)
    assert skerry("run", model, "1, 2, 3, 4,", "--temp", 0, *arguments).stdout == " \x1b,\n"
    assert " ␛,\r\n" in start(*arguments, model=model).send("1, 2, 3, 4,")
