"""Model-written conversations, and seeded Jinja, for check_chat_templates.py."""

import random
from collections.abc import Iterator
from typing import Any

from support import Json


def tool(name: str, description: str, **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": [*properties][:1]}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    tool(
        "weather",
        'The "forecast" <today> & tomorrow, in °C',
        city={"type": "string", "description": "Such as Tromsø"},
        days={"type": "integer", "description": "How many", "default": 1},
        unit={"type": "string", "description": "Scale", "enum": ["C", "F"]},
    ),
    tool(
        "plot",
        "Draws a line.\nReturns nothing.",
        points={"type": "array", "description": "Y", "items": {"type": "number"}},
        style={
            "type": "object",
            "description": "Looks",
            "properties": {"bold": {"type": "boolean", "description": "Thick"}},
        },
    ),
]


def say(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def think(reasoning: str) -> Json:
    return {"reasoning_content": reasoning, "thinking": reasoning}


def call(number: int, name: str, **arguments: Any) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(of: Json, content: str) -> Json:
    return say("tool", content, name=of["function"]["name"], tool_call_id=of["id"])


SYSTEM = say("system", "Answer briefly, s'il vous plaît.")
ASK = say("user", "Is it cold in Tromsø?")
REPLY = say("assistant", "Yes: −3 °C ❄️")
ASK_MORE = say("user", ' 那東京呢?\n\tSay "when" \\ why. ')
REPLY_MORE = say("assistant", "東京は暖かい。\n\n1. Σ <b>&</b>")
WEATHER = call(1, "weather", city="Tromsø", days=2)
PLOT = call(2, "plot", points=[1.5, -2, 1e-7], style={"bold": True, "name": None})
CALLS = say("assistant", "", tool_calls=[WEATHER])
FORECAST = result(WEATHER, '{"low": -3, "sky": "snø"}')

CHATS: dict[str, Json] = {
    "one turn": {"messages": [ASK, REPLY]},
    "system": {"messages": [SYSTEM, ASK, REPLY]},
    "turns": {"messages": [ASK, REPLY, ASK_MORE, REPLY_MORE]},
    "system, turns": {"messages": [SYSTEM, *[ASK, REPLY, ASK_MORE, REPLY_MORE] * 2]},
    "unused tools": {"messages": [SYSTEM, ASK, REPLY], "tools": TOOLS},
    "call": {"messages": [ASK, CALLS], "tools": TOOLS},
    "call, no tools": {"messages": [ASK, CALLS, FORECAST, REPLY]},
    "result": {
        "messages": [SYSTEM, ASK, CALLS, FORECAST, REPLY, ASK_MORE, REPLY_MORE],
        "tools": TOOLS,
    },
    "two calls": {
        "messages": [
            ASK,
            say("assistant", "", tool_calls=[WEATHER, PLOT]),
            FORECAST,
            result(PLOT, "Drawn"),
            REPLY,
        ],
        "tools": TOOLS,
    },
    "text beside a call": {
        "messages": [ASK, CALLS | {"content": "Let me look."}, FORECAST, REPLY],
        "tools": TOOLS,
    },
    "reasoning": {"messages": [ASK, REPLY | think("It is far north…")]},
    "reasoning, turns": {
        "messages": [ASK, REPLY | think("North."), ASK_MORE, REPLY_MORE | think("南")]
    },
    "reasoning, call": {
        "messages": [ASK, CALLS | think("Look."), FORECAST, REPLY | think("Cold.")],
        "tools": TOOLS,
    },
    "reasoning in content": {
        "messages": [
            ASK,
            say("assistant", "<think>\nNorth.\n</think>\n\nYes."),
            ASK_MORE,
            say("assistant", "<think>\nSouth.\n</think>\n\nNo."),
        ]
    },
}

VARIABLES: Json = {
    "text": " Héllo, ΣΑΣ-wörld's\n\tß\u2003",
    "number": 7,
    "real": -2.5,
    "words": ["b", "A", "é", "b"],
    "rows": [{"k": 2, "v": "x"}, {"k": 1, "v": None}, {"k": 0}],
    "map": {"z": [1, 1e21, True], "items": 'it\'s "q"', "a": {"b": "\x7f😀"}},
}
LITERALS = "absent none true 0 -1 2 1.0 '' 'b' '12' [] (1,2) {}"
ATOMS = [*VARIABLES, *LITERALS.split()]
# Each @ takes an expression.
OPERATORS = "+ - * / // % ~ == != < >= and or in"
FILTERS = """abs capitalize default(@) default(@,true) dictsort escape first
float format(@) indent indent(2,true) int items|list join join(@) last length
list lower map('string')|list map(attribute='k')|list max min reject|list
rejectattr('v')|list replace(@,@) reverse|list safe select('string')|list
selectattr('k','equalto',@)|list sort sort(attribute='k') sort(true) string sum
title tojson tojson(indent=2) tojson(true,sort_keys=true) trim unique|list
upper"""
TESTS = """boolean callable defined divisibleby(@) even false float in(@)
integer iterable mapping none number sameas(@) sequence string true"""
SUFFIXES = """[@] [@:] [:@] [::-1] [@:@:2] .a .k .count(@) .endswith(@)
.find(@) .format(@) .get(@) .get(@,@) .index(@) .join(@) .lstrip() .replace(@,@)
.rsplit(@,1) .rstrip(@) .split() .split(@) .splitlines() .startswith(@) .title()
.capitalize() .removeprefix(@)"""
FORMS = [
    *(f"(@ {op} @)" for op in OPERATORS.split()),
    *(f"(@ | {name})" for name in FILTERS.split()),
    *(f"(@ is {name})" for name in TESTS.split()),
    *(f"(@){suffix}" for suffix in SUFFIXES.split()),
    *["(not @)", "(-@)", "(@ if @ else @)", "(@ if @)", "[@, @]", "{'k': @}"],
    *[
        "(range(@) | list)",
        "((@).items() | list)",
        "namespace(a=@).a",
        "dict(a=1, **@)",
    ],
]
# Each $ takes a block.
BLOCKS = [
    *["{{ @ }}", "{{- x -}}", "{{ y }}", " a\n", "\n  ", "{# note #}", "{{ ns.n }}"],
    *["{% set x = @ %}", "{%- set y = x %}\n", "{% set ns.n = @ +%}\n"],
    *["{% set y %}$ {% endset %}", "{% filter upper %}$ {% endfilter -%}"],
    *["{% if @ %}\n$  {% elif x %}${% else -%} ${%+ endif %}", "$$", "$$$"],
    "{% for x in words %}{{ loop.index }}{{ loop.previtem }}${% endfor %}",
    "{% for y in rows if y.k %}${{ loop.last }}{% else %}${% endfor %}",
    "{% for z in words %}${% if @ %}{% break %}{% endif %}{% endfor %}",
    "{% macro f(x, z=@) %}${{ z }}{% endmacro %}${{ f(@) }}",
    "{% raw %} {{ x }}\n {% endraw %}\n",
]


def random_templates(expressions: int, blocks: int) -> Iterator[str]:
    rng = random.Random(0)

    def expression(depth: int) -> str:
        if depth <= 0:
            return rng.choice(ATOMS)
        return fill(rng.choice(FORMS), depth - 1, 0)

    def fill(form: str, depth: int, levels: int) -> str:
        def part(char: str) -> str:
            if char == "$":
                return fill(rng.choice(BLOCKS), 0, levels - 1) if levels else "{{ x }}"
            return expression(rng.randint(0, depth)) if char == "@" else char

        return "".join(map(part, form))

    for _ in range(expressions):
        yield "{{ " + expression(rng.randint(1, 3)) + " }}"
    for _ in range(blocks):
        yield fill("{% set ns = namespace(n=0) %}$$$", 0, 2)
