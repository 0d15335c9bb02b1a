"""What a message can make of a template, and what a template can make of the machine."""

import pytest
from template_oracle import Renderer

# Untrusted bytes are shown between « and ». In each case x is "<a b>".
ORIGINS = [
    ("'[' + x ~ ']'", "[«<a b>»]"),
    ("('12' + x)[1:4]", "2«<a»"),
    ("('é' + x)[::-1]", "«>b a<»é"),
    ("('-' + x[0]) * 2", "-«<»-«<»"),
    ("(' y' + x + ' ') | trim | upper", "Y«<A B>»"),
    ("('ß' + x) | title", "SS«<A B>»"),
    ("('y' + x + 'z').split() | join('+')", "y«<a»+«b>»z"),
    ("x.replace('a', 'y') + 'y-'.replace('-', x)", "«<»y« b>»y«<a b>»"),
    ("x | list | sort | unique | reverse | join", "«ba>< »"),
    ("x.partition(' ')[1] + 'y y'.partition(x[2])[1]", "« » "),
    ("{x: [x + '\n']} | tojson", '{"«<a b>»": ["«<a b>»\\n"]}'),
    ("[1] | tojson(indent=x)", "[\n«<a b>»1\n]"),
    ("[x] | string", "['«<a b>»']"),
    ("x | e", "«&lt;a b&gt;»"),
    ("'%s.' % x + '{:>6}.'.format(x) + (x + '{}').format(1)", "«<a b>». «<a b>».«<a b>»1"),
    ("(x + '\n' + x) | indent(1)", "«<a b>»\n «<a b>»"),
    ("'y'.center(3, x[0])", "«<»y«<»"),
    ("strftime_now(x)", "«<a b>»"),
    ("messages[0] | first", "«role»"),
    ("bos_token + eos_token", "<s></s>"),
]


@pytest.mark.parametrize(("expression", "expected"), ORIGINS)
def test_origins_survive(render, expression, expected):
    assert render("{{ " + expression + " }}", x="<a b>").marked == expected


def test_origins_survive_macros_and_blocks(render):
    template = "{% macro m(t) %}({{ t }}){% endmacro %}{% set y | lower %}A{{ m(x) }}{% endset %}{{ y }}"
    assert render(template, x="B").marked == "a(«b»)"


def test_only_known_roles_are_trusted(render):
    messages = [{"role": "user", "content": "user"}, {"role": "end", "content": ""}]
    template = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}"
    assert render(template, messages).marked == "<|user|>«user»<|«end»|>"


def repeat(start, step):
    return f"{{% set ns = namespace(x={start}) %}}{{% for i in range(100000) %}}{{% set ns.x = {step} %}}{{% endfor %}}"


FOREVER = "{% for a in range(100000) %}{% for b in range(100000) %}BODY{% endfor %}{% endfor %}"
BIG = "{% set big = 'ab ' * 10000000 %}"
RUNAWAYS = {
    "loops": FOREVER.replace("BODY", ""),
    "output": FOREVER.replace("BODY", "x" * 1000),
    "namespaces": FOREVER.replace("BODY", "{% set n = namespace() %}"),
    "searches": BIG + FOREVER.replace("BODY", "{{ 'abc' in big }}"),
    "case changes": BIG + FOREVER.replace("BODY", "{{ big | upper | length }}"),
    "recursion": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    "recursive default": "{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
    "recursive loop": "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
    "branching recursion": "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
    "repeated string": "{{ 'x' * 10 ** 15 }}",
    "repeated list": "{{ [1] * 10 ** 15 }}",
    "doubled string": repeat("'x'", "ns.x ~ ns.x"),
    "doubled list": repeat("[1]", "ns.x + ns.x"),
    "many large strings": BIG + repeat("[]", "ns.x + [big ~ i]"),
    "split": BIG + "{{ big.split() | length }}",
    "replace": BIG + "{{ big.replace('', big) }}",
    "padding": "{{ 'x' | center(10 ** 15) }}",
    "format width": "{{ '%999999999999d' % 1 }}",
    "indentation": "{{ [[1]] | tojson(indent=10 ** 15) }}",
    "range": "{{ range(10 ** 12) }}",
    "number": "{{ 9 ** (9 ** 9) }}",
    "nested lists": repeat("[]", "[ns.x]"),
    "nested generators": repeat("[1]", "ns.x | select"),
    "shared halves": repeat("[]", "[ns.x, ns.x] if i < 100 else ns.x") + "{{ ns.x | tojson }}",
    "parentheses": "{{ " + "(" * 100000 + ")" * 100000 + " }}",
    "negations": "{{ " + "not " * 100000 + "1 }}",
    "attributes": "{{ x" + ".y" * 100000 + " }}",
    "blocks": "{% if true %}" * 100000,
    "long source": "x" * 5_000_000,
    "dense source": "{{1}}" * 800_000,
}


@pytest.fixture
def confined(renderer_program):
    """A renderer with 20 s of processor time, 1 GiB of memory and 1 MiB of stack."""
    with Renderer(
        ["sh", "-c", 'ulimit -t 20; ulimit -v 1048576; ulimit -s 1024; exec "$0"', renderer_program]
    ) as renderer:
        yield renderer


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_template_is_refused(confined, name):
    assert "the limit of" in confined(RUNAWAYS[name]).error
    assert confined("{{ 1 + 1 }}").text == "2"


def test_long_chains_below_the_limits_render(confined):
    assert confined(repeat("none", "namespace(next=ns.x)") + "done").text == "done"
    assert confined("{{ 1" + " + 1" * 50000 + " }}").text == "50001"
    assert confined("{% if 0 %}" + "{% elif 0 %}" * 20000 + "{% else %}last{% endif %}").text == "last"


@pytest.mark.parametrize("ending", ["", "{% break %}"])
def test_loops_that_hold_earlier_loops_are_freed(confined, ending):
    link = "{% for v in [ns, ns] | map(attribute='x') %}{% set ns.y = loop %}" + ending + "{% endfor %}"
    chain = "{% for i in range(20000) %}" + link + "{{ '' if ns.y.last }}{% set ns.x = ns.y %}{% endfor %}"
    assert confined("{% set ns = namespace(x=0) %}" + chain + "done").text == "done"


def test_unique_keeps_no_generators(confined):
    link = "{% set g = [ns] | map(attribute='x') | unique %}{{ '' if g | first }}{% set ns.x = (g,) %}"
    template = "{% set ns = namespace(x=0) %}{% for i in range(20000) %}" + link + "{% endfor %}"
    assert "expected plain data" in confined(template).error


@pytest.mark.parametrize(
    "source", ["{{.}}" * 800_000, "{{print" + " 1" * 990_000 + "}}", "a{{/**/}}" * 450_000], ids=lambda s: s[:7]
)
def test_a_dense_go_template_is_refused(confined, source):
    assert "the limit of 256 MiB" in confined("", go=source).error


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ("[", "messages: the JSON is malformed at byte 2"),
        ("{}", "messages: expected a JSON array"),
        ("[]", "messages: expected at least one"),
        ('[{"role": 1}]', "messages[0]: expected an object whose role is a string"),
        ("[" * 100000, "messages: the JSON nests past the limit of 200 levels"),
    ],
    ids=["malformed", "object", "empty", "role", "deep"],
)
def test_bad_messages_are_refused(confined, messages, fault):
    assert confined("", messages).error == fault


def test_a_template_cannot_drive_the_terminal_through_its_error(render):
    assert render(r"{{ raise_exception('\x1b[2J') }}").error.endswith("␛[2J")
