"""The template language, against Jinja2 as transformers sets it up."""

import random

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

# One to a line.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7.5 // 2, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2, +1
1_000, 0x1F, 0b101, 0o17, 1e3, 1.5E-3, 10 / 5, true + true, (-1) ** 1001, 0 ** 0, 1 // 0.1
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, true == 1, 'a' < 'b', [1, 2] < [1, 3], [1] <= [1], (1,) == [1], none == none
0 or 'x', 1 and [], none or none, not 1 == 2, not none, 1 if false else 2 if false else 3, (1 if false) ~ '|'
'a' ~ 1 ~ none ~ nothing ~ [1], 'a' 'b', 'ab' * 3, 2 * [1], 'a' * -1, [1] + [2], (1,) + (2,), 1 ~ 2 * 3
'\n\t\\\'\"\x41\u00e9\U0001F642\101\d\0', "}} {% #}"
'ö' in s, 'x' not in s, 2 in n, 'b' in d, 1 in nothing, '' in s, 'k39' in wide, 4 in range(5), wide.k17, wide.k40
s[1], s[-2], s[2:6], s[::-1], s[-4:], s[1::3], s[100:], s[5:1:-1], s[100], s[:none], s | length
n[0], n[-1], n[5], n[1:], n[::-1], n[-100:100], n[::100], n[2:0:-1], n.0, people.1.tags.0, (1, 2, 3)[1:]
d.b, d['A'], d.z, d['items'], d.items is callable, d.pop is defined, d['pop'], {}['keys'] is defined, none.x, 1 .x
d, numbers, (1,), (), [[], {}], {'a': {'b': {}}}, {1: 2, (1, 2): 3, 1.0: 4}, [nothing], ["it's", 'a"b']
d.keys(), d.values(), d.items(), d.get('b'), d.get('z'), d.get('z', 5), d.copy() == d, n.index(2), n.count(1)
d | tojson, numbers | tojson, s | tojson(true), d | tojson(indent=2), people | tojson(indent='\t'), [] | tojson(indent=0)
d | tojson(sort_keys=true, separators=(',', ':')), {1: none, true: 1, none: 2.0} | tojson, '<&>\b\f' | tojson
s.strip(), s.lstrip(), s.rstrip('\n🙂'), '\u3000\x1fa\xa0'.strip(), s | trim, 'xaxx' | trim('x'), none | trim, 'a'.strip('')
s.split(), s.split(','), 'a,b,,c'.split(',', 2), 'a,b,c'.rsplit(',', 1), ''.split(), ''.split(','), 'aaa'.rsplit('aa')
' a  b c '.split(none, 1), ' a  b c '.rsplit(none, 1), 'a b'.split(maxsplit=0), 'a '.split(none, 1)
'a\nb\r\n\rc\u2028'.splitlines(), 'a\nb'.splitlines(true), 'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.rpartition('=')
s.startswith(' H'), s.endswith(('x', '\n')), s.startswith('é', 2), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
s.find('w'), s.rfind('l'), s.find('z'), s.find('l', 4), s.index('本'), s.count('l'), 'aaaa'.count('aa'), 'é'.count('')
s.replace('l', 'LL'), s.replace('l', '', 1), 'aé'.replace('', '-'), 121 | replace(1, 3), 'aaa' | replace('a', 'b', 2)
s.upper(), s | lower, 'straße ﬁn' | upper, 'ΟΔΟΣ İ' | lower, 'éA b' | capitalize, "it's a-b c_d".title(), "it's a-b c_d" | title
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'a1'.islower(), '1'.isupper(), 'A' is upper
'é'.ljust(3, '.'), 'a'.rjust(3), 'ab'.center(5), 'a'.center(4, '*'), 'a' | center(6), '-5'.zfill(4), ', '.join(['a', 'b'])
'%s|%r|%5d|%-5d|%05.1f|%x|%%|%3s|%.2s|%+d|%e' % ('a', 'b', 1, 2, 2.55, 255, 'é', 'abc', 3.9, 1234.5), '%(b)s' % d, '%s' % n
'%s-%02d' | format('a', 1), '%(x)s' | format(x=1), '%g %g' % (1e-5, 2.0)
'{} {} {{}}'.format(1, none), '{1}{0}{k!r}'.format('a', 'b', k='c'), '{:>4}|{:*^4}|{:03d}|{:.2f}|{:4}|{:x}'.format('a', 'b', 5, 1, 2, 255)
'a\n\nb\n' | indent, 'a\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true), '' | indent(first=true)
'foo bar baz qux' | truncate(9), 'foo bar baz qux' | truncate(9, true), 'foo bar' | truncate(5), s | wordcount
'42' | int, ' -4.7 ' | int, 'x' | int, 'x' | int(7), 3.9 | int, none | int, 'ff' | int(base=16), true | int, '1_0' | int
'1.5' | float, 'x' | float, 2 | float, '1e2' | float, -3 | abs, -2.5 | abs, 2.5 | round, 2.675 | round(2), 25 | round(-1)
2.1 | round(0, 'ceil'), 2.99 | round(1, 'floor'), 3 | round
nothing | default('x'), none | default('x'), '' | d('x', true), nothing | default, nothing | length, nothing | list, nothing | string
'<a>' | e, '<' | safe + '<', '"' + 'x' | safe, '<' | safe ~ '<', '<' | safe | e | string, ('<' | safe) is escaped
n | first, n | last, [] | first, s | last, d | last, n | min, n | max, ['a', 'B'] | max, [] | max, n | sum, n | join('-'), 'abc' | list
n | sort, n | sort(reverse=true), ['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | sort(case_sensitive=true), n | reverse | list, 'aé' | reverse
people | sort(attribute='age', reverse=true) | join(',', 'name'), people | sort(attribute='age,name') | map(attribute='name') | list
people | sum('age'), people | min(attribute='age'), people | sum('tags', []), ['a', 'A', 'b'] | unique | list, n | batch(2, 0) | list
d | dictsort, {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list, nothing | items | list, d | list, d | attr('b')
people | map(attribute='tags.0', default='-') | list, n | map('string') | map('replace', '1', 'one') | join, none | map('upper') | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1] | select | list, n | select('in', [1, 2]) | list
people | selectattr('nick', 'defined') | list, people | rejectattr('tags') | list, people | selectattr('age', 'equalto', 30) | first
'yes' if [] | select else 'no', n | select is sequence, n | select is iterable, n | select | reverse
s is string, s is sequence, d is sequence, d is mapping, nothing is iterable, none is iterable, true is number, true is integer
1.0 is float, 1 is true, false is false, none is sameas none, 6 is divisibleby 3, 3 is not even, 1 is in n, 2 is ge(2), 'trim' is filter
range(3) | list, range(5, 0, -2) | list, range(2, 2) | list, range(100000)[-1], dict(a=1), dict(d, b=2).b, dict([(1, 2)])
range(*[1, 3]), range(1, 9, 2), dict(**{'a': 1}), strftime_now('%Y') | length, strftime_now(''), tools, documents, bos_token
""".strip().splitlines()

TEMPLATES = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n c\n",
    "a \n {%- if true -%} \n b {%+ endif +%}\n  {{- 1 -}} \n {{ 2 }}\n\t{# note #}\n{#- x -#} z\r\n\r\n",
    "  {% raw %}\n {{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ {'a': {'b': 1}}['a'] }}{ {{ 'a\nb' }} }",
    "{% if 0 %}a{% elif '' %}b{% elif n %}c{% else %}d{% endif %}",
    "{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last, loop.length,"
    " loop.previtem, loop.nextitem, loop.depth, loop.cycle('a', 'b') }}{% endfor %}",
    "{% for p in people if p.age == 30 %}{{ p.name }}{{ loop.length }}{{ loop.last }}{{ loop.changed(p.age) }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in n %}{% continue %}{% else %}c{% endfor %}",
    "{% for x in n %}{% for y in n %}{% if y == 1 %}{% break %}{% endif %}{{ x }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for k, v in d | items %}{{ k }}{% endfor %}{% for (a, b), c in [[[1, 2], 3]] %}{{ a + b + c }}{% endfor %}",
    "{% for c in s %}[{{ c }}]{% endfor %}{% for x in nothing %}x{% endfor %}{% for x in 1, 2 %}{{ x }}{% endfor %}",
    "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x ~ '@' ~ loop.depth }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ x }}{% set ns.done = true %}{% endfor %}",
    "{% set x = 1 %}{% for i in n %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set a, b = 'xy' %}{{ b }}{% set t = 1, %}{{ t }}",
    "{% set x | trim | upper %} a {% set y = 1 %}{% endset %}{{ x }}{{ y }}{% filter replace('a', 'b') %}a{% endfilter %}",
    "{% with a = 1, n = n[0] %}{{ a + n }}{% endwith %}{{ a }}{% generation %}{% set g = 1 %}b{% endgeneration %}{{ g }}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=2) }}{{ m(b=0) }}",
    "{% macro m(a) %}{{ varargs, kwargs, later }}{% endmacro %}{% set later = 1 %}{{ m(1, 2, k=3) }}",
    "{% macro m() %}{{ x }}{% endmacro %}{% for x in n %}[{{ m() }}]{% endfor %}",
    "{% macro f(k) %}{{ k }}{% if k %}{{ f(k - 1) }}{% endif %}{% endmacro %}{{ f(100) }}",
    "{% macro m(t) %}<{{ caller(t) }}>{% endmacro %}{% call(v) m(1) %}{{ v }}{{ n }}{% endcall %}",
    "{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set j = joiner('-') %}{% set c = cycler(1, 2) %}{% for x in n %}{{ j() }}{{ c.next() }}{% endfor %}{{ c.current }}",
    "{% set ns = namespace({'a': 1}) %}{% set ns.me = ns %}{{ ns.me.me.a }}{{ ns.b is defined }}{{ ns['a'] }}",
    "{% if false %}{{ x | unknown }}{% endif %}",
]

FAULTY = [
    *(
        "{{ " + expression + " }}"
        for expression in r"""
            nothing.x; nothing[0]; nothing(); nothing + 1; 'a' + nothing; nothing < 1; nothing | tojson; nothing | int
            'a' + 1; 'a' + none; [1] + (2,); 1 < 'a'; 1 / 0; 1 % 0; -'a'; 1 in 'a'; 'a' in none; tools[1:]; d[1:]; n[::0]
            n.append(1); n.pop(); d.update({}); d.pop('b'); s.nothing(); n | items | list; none | length; none | list
            n | select | length; n | select | tojson; d.items() | tojson; range(3) | tojson; [1, 'a'] | sort; {[]: 1}
            s.split(''); s.index('z'); ','.join(n); s.startswith(['a']); '%d' % 'a'; '%s %s' % 1; 'a' % 1; '{} {}'.format(1)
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
