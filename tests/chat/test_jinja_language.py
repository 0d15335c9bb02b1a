"""The template language, against Jinja2 as transformers sets it up."""

import random
from pathlib import Path

import pytest
from template_oracle import assert_same

DATA = {
    "s": " Héllo, wörld! 日本語 🙂\n",
    "n": [3, 1, 2],
    "d": {"b": 1, "A": [True, None, 2.5], "items": "x", "pop": 0, "q": 'it\'s "so"\t\\ \x01\x7f\u00a0\u200b'},
    "people": [
        {"name": "bo", "age": 30, "tags": ["x"]},
        {"name": "Al", "age": 25, "tags": ["y", "z"], "nick": "a"},
        {"name": "cy", "age": 30, "tags": []},
    ],
    "numbers": [0.1, 1e16, 1e15, 1e-5, 0.0001, -0.0, 1.5e300, 2**64 - 1, -(2**80), 2**63 - 1],
    "wide": {f"k{i}": i for i in range(40)},
}

EXPRESSIONS = Path(__file__).with_name("expressions.txt").read_text(encoding="utf-8").splitlines()

TEMPLATES = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n c\n",
    "a \n {%- if true -%} \n b {%+ endif +%}\n  {{- 1 -}} \n {{ 2 }}\n\t{# note #}\n{#- x -#} z\r\n\r\n",
    "  {% raw %}\n {{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': 1}}['a'] }}{ {{ 'a\nb' }} }",
    "{% if 0 %}a{% elif '' %}b{% elif n %}c{% else %}d{% endif %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, loop.length,"
    " loop.previtem, loop.nextitem, loop.depth, loop.cycle('a', 'b') }}{% endfor %}",
    ""
    "{% for p in people if p.age == 30 %}{{ p.name }}{{ loop.length }}{{ loop.last }}{{"
    " loop.changed(p.age) }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in n %}{% continue %}{% else %}c{% endfor %}",
    "{% for x in n %}{% for y in n %}{% if y == 1 %}{% break %}{% endif %}{{ x }}"
    "{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for k, v in d | items %}{{ k }}{% endfor %}{% for (a, b), c in [[[1, 2], 3]] %}{{ a + b + c }}{% endfor %}",
    "{% for c in s %}[{{ c }}]{% endfor %}{% for x in nothing %}x{% endfor %}{% for x in 1, 2 %}{{ x }}{% endfor %}",
    "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x ~ '@' ~ loop.depth }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ x }}{% set ns.done = true %}{% endfor %}",
    "{% set x = 1 %}{% for i in n %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set a, b = 'xy' %}{{ b }}{% set t = 1, %}{{ t }}",
    "{% set x | trim | upper %} a {% set y = 1 %}{% endset %}{{ x }}{{ y }}"
    "{% filter replace('a', 'b') %}a{% endfilter %}",
    "{% with a = 1, n = n[0] %}{{ a + n }}{% endwith %}{{ a }}{% generation %}{% set g = 1 %}b"
    "{% endgeneration %}{{ g }}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=2) }}{{ m(b=0) }}",
    "{% macro m(a) %}{{ varargs, kwargs, later }}{% endmacro %}{% set later = 1 %}{{ m(1, 2, k=3) }}",
    "{% macro m() %}{{ x }}{% endmacro %}{% for x in n %}[{{ m() }}]{% endfor %}",
    "{% macro f(k) %}{{ k }}{% if k %}{{ f(k - 1) }}{% endif %}{% endmacro %}{{ f(100) }}",
    "{% macro m(t) %}<{{ caller(t) }}>{% endmacro %}{% call(v) m(1) %}{{ v }}{{ n }}{% endcall %}",
    "{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set j = joiner('-') %}{% set c = cycler(1, 2) %}{% for x in n %}{{ j() }}{{ c.next() }}"
    "{% endfor %}{{ c.current }}",
    "{% set ns = namespace({'a': 1}) %}{% set ns.me = ns %}{{ ns.me.me.a }}{{ ns.b is defined }}{{ ns['a'] }}",
    "{% if false %}{{ x | unknown }}{% endif %}",
]

FAULTY = [
    *(
        "{{ " + expression + " }}"
        for expression in r"""
            nothing.x; nothing[0]; nothing(); nothing + 1; 'a' + nothing; nothing < 1; nothing | tojson; nothing | int
            'a' + 1; 'a' + none; [1] + (2,); 1 < 'a'; 1 / 0; 1 % 0; -'a'; 1 in 'a'; 'a' in none
            tools[1:]; d[1:]; n[::0]
            n.append(1); n.pop(); d.update({}); d.pop('b'); s.nothing(); n | items | list; none | length; none | list
            n | select | length; n | select | tojson; d.items() | tojson; range(3) | tojson; [1, 'a'] | sort; {[]: 1}
            s.split(''); s.index('z'); ','.join(n); s.startswith(['a']); '%d' % 'a'; '%s %s' % 1
            'a' % 1; '{} {}'.format(1)
            n | unknown; n is unknown; n | join(nope=1); s | trim(1, 2); range(100001); range(1.5); s.__class__.__name__
            1 +; (1; 'a; [1 2]; a b; '\x4'; 1 ? 2; raise_exception('Roles must alternate: ' ~ n)
        """.strip()
        .replace("\n", ";")
        .split(";")
    ),
    "{% if true %}",
    "{% endif %}",
    "{% for x in n %}{% endif %}",
    "{% break %}",
    "{% do n.append(1) %}",
    "{% include 'other' %}",
    "{# open",
    "{% raw %}a",
    "{{ 1",
    "{% set d.b = 2 %}",
    "{% set a, b = n %}",
    "{% for x in none %}{% endfor %}",
    "{% for x in n %}{{ loop(x) }}{% endfor %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(render, expression):
    assert assert_same(render, "{{ " + expression + " }}", **DATA)


@pytest.mark.parametrize("template", TEMPLATES)
def test_statements(render, template):
    assert assert_same(render, template, **DATA)


@pytest.mark.parametrize("template", FAULTY)
def test_raises_where_jinja2_does(render, template):
    assert not assert_same(render, template, **DATA)


def test_two_thousand_turns_gathered_into_one_string(render):
    template = """{% set ns = namespace(out='') %}{% for m in messages %}{% for i in range(loop.index0, 0, -1) %}
        {%- set ns.out = ns.out ~ m.role ~ messages[i - 1].content %}{% break %}{% endfor %}{% endfor %}{{ ns.out }}"""
    messages = [{"role": role, "content": f"é{turn} " * 20} for turn in range(2000) for role in ("user", "assistant")]
    assert assert_same(render, template, messages=messages)


def test_errors_name_the_line(render):
    assert render("a\n{# b\n#}\n{{ nothing.x }}").error == "chat template: line 4: 'nothing' is undefined"
    assert render("a\r\n{% if x y %}").error == "chat template: line 2: expected '%}', got 'y'"


def test_white_space_round_random_tags(render):
    generator = random.Random(1)
    gaps = ["", " ", "\n", "\t ", "\n  ", " \n\n ", "x", "x ", "\r\n", "\u00a0"]
    for _ in range(300):
        template = ""
        for _ in range(4):
            left, right = generator.choices(["", "-", "+"], k=2)
            tags = [
                f"{{%{left} set a = 1 {right}%}}",
                f"{{#{left} c {right}#}}",
                f"{{{{{left} 1 {right.strip('+')}}}}}",
            ]
            template += generator.choice(gaps) + generator.choice(tags) + generator.choice(gaps)
        assert assert_same(render, template)


def test_random_operations_on_random_values(render):
    generator = random.Random(2)
    values = [
        "0",
        "3",
        "-2",
        "1.5",
        "true",
        "none",
        "nothing",
        "''",
        "'é a'",
        "s",
        "[]",
        "n",
        "(1, 'a')",
        "d",
        "people",
    ]
    operators = ["+", "-", "*", "/", "//", "~", "==", "<", ">=", "in", "and", "or"]
    filters = "length first last list string trim upper int float abs tojson sort join min sum default(1) indent"
    tests = "string number sequence iterable mapping defined none boolean"
    rendered = 0
    for _ in range(1500):
        a, b = generator.choices(values, k=2)
        forms = [
            f"({a}) {generator.choice(operators)} {b}",
            f"({a}) | {generator.choice(filters.split())}",
            f"({a}) is {generator.choice(tests.split())}",
            f"({a})[{b}]",
        ]
        template = "{{ " + generator.choices(forms, [5, 3, 1, 1])[0] + " }}"
        try:
            rendered += assert_same(render, template, **DATA)
        except AssertionError as error:
            raise AssertionError(template) from error
    assert rendered > 500


def damaged_templates(count):
    """Our own templates, each with a piece cut out or replaced by a piece of another."""
    generator = random.Random(3)
    templates = TEMPLATES + ["{{ " + expression + " }}" for expression in EXPRESSIONS]
    for _ in range(count):
        template, other = generator.choices(templates, k=2)
        at, start = generator.randrange(len(template)), generator.randrange(len(other))
        yield template[:at] + other[start : start + generator.randrange(3)] + template[at + generator.randrange(4) :]


def test_damaged_templates_render_or_name_a_line(render):
    for template in damaged_templates(2000):
        result = render(template, **DATA)
        assert result.pieces is not None or result.error.startswith("chat template: line "), template
