"""The Go templates of Ollama's store. The expected texts are what Ollama's own template package gave at fb30760."""

import datetime

import pytest


def say(role, content, **more):
    return {"role": role, "content": content} | more


CHAT = [say("system", "S"), say("user", "U1"), say("user", "U2"), say("assistant", "A"), say("system", "T")]
CHAT += [say("user", "U3")]
PROPERTIES = {
    "z": {"type": ["string", "null"], "description": "<Z> & é", "enum": ["a", 1, 1e-7], "pattern": "dropped"},
    "a": {"type": "array", "items": {"type": "number", "maximum": 2.0}},
    "m": {"anyOf": [{"type": "integer"}, {"type": "object", "properties": {"y": {}, "x": {"type": "boolean"}}}]},
}
SCHEMA = {"properties": PROPERTIES, "required": ["z"], "type": "object", "additionalProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": "f", "description": "F", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "g", "description": "", "parameters": {"type": "object"}}},
]
CALL = {"id": "7", "function": {"name": "f", "arguments": {"z": "<\n", "a": [1.0, {"k": None, "b": True}]}}}
USE = [say("user", "U"), say("assistant", "", tool_calls=[CALL]), say("tool", "R1"), say("tool", "R2")]
THINKS = "{{ range .Messages }}{{ if .Thinking }}<t>{{ .Thinking }}</t>{{ end }}{{ end }}"
LEVEL = "{{ .Think }} {{ .IsThinkSet }} {{ .ThinkLevel }}"

# A template, what it is given, and its text.
CASES = [
    (
        "{{ .System }}|{{ range .Messages }}{{ .Role }}:{{ .Content }};{{ end }}",
        {},
        "S\n\nT|system:S;user:U1\n\nU2;assistant:A;system:T;user:U3;",
    ),
    (
        "{{ with .System }}[{{ . }}]{{ end }}Q {{ .Prompt }} A {{ .Response }} end\n",
        {},
        "[S]Q U1\n\nU2 A A end\n[T]Q U3 A ",
    ),
    ("{{ if .Prompt }}Q {{ .Prompt }} A {{ .Response }}.{{ end }}|", {}, "Q U1\n\nU2 A A.|Q U3 A "),
    ("<{{ .Prompt }}>", {}, "<U1\n\nU2>A<U3>"),
    (
        'a \n {{- /* }} */ -}} \n b {{ -3 }} {{- `\\n` }}{{ "\\t\\u00e9\\x41\\"" -}} c{{ .Messages | len }}',
        {},
        'ab -3\\n\téA"c5',
    ),
    (
        "{{ range $i, $m := .Messages }}{{ len (slice $.Messages $i) }}{{ slice $m.Role 1 3 }}{{ end }}",
        {},
        "5ys4se3ss2ys1se",
    ),
    ("{{ $a := 1 }}{{ range .Messages }}{{ $a = .Role }}{{ $a := 2 }}{{ $a }}{{ end }}{{ $a }}", {}, "22222user"),
    ("{{ range .Tools }}x{{ else }}none{{ end }}{{ with $n := len .Messages }}{{ $n }}{{ . }}{{ end }}", {}, "none55"),
    ("{{ with .Tools }}t{{ else with .Messages }}{{ (index . 1).Role }}{{ else }}n{{ end }}", {}, "user"),
    (
        '{{ range .Messages }}{{ if eq .Role "x" "user" }}{{ continue }}{{ else if eq .Content "T" }}{{ break }}'
        "{{ end }}{{ .Content }}{{ end }}",
        {},
        "SA",
    ),
    (
        '{{ and 1 "" (index .Messages 99) }}|{{ or 0 .Tools "x" }}|{{ not .Nothing }}|{{ .Nothing }}',
        {},
        "|x|true|<no value>",
    ),
    (
        '{{ lt 1 2 }} {{ le 2 2 }} {{ gt "a" "b" }} {{ ge 1 2 }} {{ ne true false }} {{ eq .Messages nil }}',
        {},
        "true true false false true false",
    ),
    (
        '{{ print 1 2 "a" 3 }} {{ len .Messages | printf "%s%%%v %d" "a" true }} {{ println 1 "b" }}',
        {},
        "1 2a3 a%true 5 1 b\n",
    ),
    (
        "{{ if .Messages }}{{ .Tools }}{{ end }}",
        {"tools": TOOLS},
        '[{"type":"function","function":{"name":"f","description":"F","parameters":{"type":"object","req'
        'uired":["z"],"properties":{"a":{"type":"array","items":{"maximum":2,"type":"number"}},"m":{"any'
        'Of":[{"type":"integer"},{"type":"object","properties":{"y":{},"x":{"type":"boolean"}}}]},"z":{"'
        'type":["string","null"],"description":"\\u003cZ\\u003e \\u0026 é","enum":["a",1,1e-7]}}}}},{"type"'
        ':"function","function":{"name":"g","description":"","parameters":{"type":"object","properties":'
        "null}}}]",
    ),
    (
        "{{ if .Messages }}{{ range .Tools }}{{ .Function }}{{ end }}{{ end }}",
        {"tools": TOOLS[1:]},
        "{g  {object <nil> <nil> [] {}}}",
    ),
    (
        "{{ if .Messages }}{{ $f := (index .Tools 0).Function }}{{ range $name, $p := $f.Parameters.Properties }}"
        "{{ $name }} {{ $p.Type }} {{ toTypeScriptType $p }} {{ $p.Enum }} {{ $p.Items }};{{ end }}{{ end }}",
        {"tools": TOOLS},
        "a array any[] [] map[maximum:2 type:number];m  number | Record<string, any> [] <no value>;z [st"
        "ring null] string | null [a 1 1e-07] <no value>;",
    ),
    (
        "{{ range .Messages }}{{ .Content }}{{ range .ToolCalls }}{{ .ID }} {{ .Function.Arguments }} "
        "{{ json .Function.Name }} {{ .Function.Arguments.a }}{{ end }};{{ end }}",
        {"messages": USE},
        'U;7 {"a":[1,{"b":true,"k":null}],"z":"\\u003c\\n"} "f" [1 map[b:true k:<nil>]];R1;R2;',
    ),
    (THINKS + LEVEL, {"messages": [say("assistant", "A", thinking="H"), say("user", "U")]}, "<t>H</t>true true medium"),
    (THINKS + LEVEL, {"reasoning_effort": "high"}, "true true high"),
    (THINKS + LEVEL, {"enable_thinking": False}, "false true "),
    (THINKS.replace("<t>", " ") + LEVEL, {}, "false false "),
]


@pytest.mark.parametrize(("go", "given", "expected"), CASES)
def test_text(render, go, given, expected):
    rendering = render("", go=go, **{"messages": CHAT} | given)
    assert rendering.text == expected, rendering.error


def test_dates(render):
    days = [datetime.date.today()]
    text = render("", go="{{ currentDate }} {{ yesterdayDate }}{{ .Response }}").text
    days.append(datetime.date.today())
    assert text in [f"{day} {day - datetime.timedelta(1)}" for day in days]


def test_what_the_caller_wrote_stays_untrusted(render):
    go = '{{ range .Messages }}<{{ .Role }}>{{ printf "(%s)" (slice .Content 1) }}{{ json .Content }}{{ end }}'
    assert render("", go=go).marked == '<user>(«ello»)«"Hello"»'


WITH_TOOLS = "{{ if .Tools }}{{ end }}{{ range .Messages }}{{ if .ToolCalls }}{{ end }}{{ end }}"
WITH_RESULTS = WITH_TOOLS + "{{/* tool_response */}}"


@pytest.mark.parametrize(
    ("go", "jinja_words", "chosen"),
    [
        ("{{ .Prompt }}", "", "go"),
        ("{{ .Prompt }}", "tools", "jinja"),
        ("{{ .Prompt }}", "<think></think>", "jinja"),
        ("{{ .Suffix }}", "tools", "go"),
        (THINKS, "<think></think>", "go"),
        (WITH_TOOLS, "tools", "go"),
        (WITH_TOOLS, "tool_calls ipython", "jinja"),
        (WITH_RESULTS, "tool_calls ipython", "go"),
        (WITH_RESULTS, "tools <think></think>", "go"),
        (WITH_RESULTS, "tool_calls tool_response <think></think>", "jinja"),
    ],
)
def test_the_jinja_template_is_taken_only_if_it_can_do_more(render, go, jinja_words, chosen):
    assert render(f"jinja{{# {jinja_words} #}}", go="go" + go).text.startswith(chosen)


@pytest.mark.parametrize(
    ("go", "message"),
    [
        ('\n{{ define "x" }}{{ end }}', "line 2: 'define' is not supported"),
        ("{{ 1.5 }}", "only whole decimal numbers"),
        ("{{ html .Prompt }}", "the function 'html' is not supported"),
        ('{{ printf "%q" .Prompt }}', "got %q"),
        ("{{ if .Prompt }}", "a block has no 'end'"),
        ("{{ .Prompt", "expected '}}'"),
        ("{{ break }}", "within a 'range'"),
        ("{{ $a }}", "no variable '$a'"),
        ("{{ range .Messages }}{{ .Colour }}{{ end }}", "no field 'Colour'"),
        ('{{ eq 1 "1" }}', "cannot compare"),
        ("{{ index .Messages 6 }}", "out of range"),
        pytest.param("{{ " + "(" * 100_000, "past the limit", id="deep"),
        pytest.param("{{ range $.Messages }}" * 40 + "{{ end }}" * 40, "has not finished", id="endless"),
        pytest.param('{{ $a := "a" }}' + "{{ $a = print $a $a }}" * 60, "limit", id="huge"),
    ],
)
def test_a_refusal_says_what_to_do(render, go, message):
    error = render("", go=go, messages=CHAT).error
    assert message in error and "--chat-template-file" in error


def test_no_cut_of_a_template_crashes(render):
    for go, given, _ in CASES:
        for end in range(1, len(go)):
            rendering = render("", go=go[:end], **{"messages": CHAT} | given)
            assert rendering.text is not None or "Go template" in rendering.error
