#include "tokenizer/jinja/template.h"

#include <array>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "base/testing.h"
#include "nlohmann/json.hpp"

namespace temper::tokenizer::jinja {
namespace {

constexpr absl::CivilSecond kNow(2025, 3, 4, 5, 6, 7);

absl::StatusOr<std::string> Render(std::string_view source,
                                   const io::Json& variables) {
  ABSL_ASSIGN_OR_RETURN(const Template program, Template::Parse(source));
  Context context(kNow);
  const auto convert = [&] { return FromJson(context, variables); };
  ABSL_ASSIGN_OR_RETURN(const Text text, program.Render(context, convert));
  return std::string(text.view());
}

absl::StatusOr<std::string> Render(std::string_view source) {
  return Render(source, Must(io::ParseJson(R"({
      "words": ["b", "A", "é"],
      "rows": [{"k": 2, "v": "x"}, {"k": 1, "v": null}],
      "map": {"z": [1, 1e21, true], "items": "it's <é>\n"}})",
                                           "variables")));
}

std::string Repeat(std::string_view text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

struct Case {
  std::string source;
  std::string_view want;
};

TEST(TemplateTest, RendersAsJinjaDoesInTransformers) {
  const Case cases[] = {
      // White space.
      {"  {% if true %}\n a\n  {% endif %}\nb\n", " a\nb"},
      {"a \n{{- 1 -}}\n b {#- c -#} d", "a1bd"},
      {"a\r\n {%+ if true +%}\nb{% endif %}", "a\n \nb"},
      {"{% raw %}{{ a }}{% endraw %}", "{{ a }}"},
      // Values print as in Python.
      {"{{ map }}", R"({'z': [1, 1e+21, True], 'items': "it's <é>\n"})"},
      {"{{ none }}{{ absent }}{{ (1,) }}{{ 4 / 2 }}", "None(1,)2.0"},
      {"{{ map | tojson }}",
       R"({"z": [1, 1e+21, true], "items": "it's <é>\n"})"},
      {"{{ {'a': ['é']} | tojson(true, 1) }}",
       "{\n \"a\": [\n  \"\\u00e9\"\n ]\n}"},
      // Operators.
      {"{{ -7 // 2 }} {{ -7 % 2 }} {{ 1 + 2 * 3 ** 2 }}", "-4 1 19"},
      {"{{ 1 < 2 < 2 }} {{ '' or 'x' }} {{ 'a' if false }}", "False x "},
      {"{{ ' a ' + ' b ' | trim ~ 1 }}", " a b1"},
      {"{{ 'aéz'[1] }}{{ 'aéz'[::-1] }}{{ words[-2:] }}", "ézéa['A', 'é']"},
      {"{{ '%s=%d' % ('a', 1) }} {{ '{}{x}'.format(1, x=2) }}", "a=1 12"},
      {"{{ 'a' | safe + '<' }}", "a&lt;"},
      // A dot finds the method first, a subscript the item.
      {"{{ map.items is string }} {{ map['items'] is string }}", "False True"},
      // Filters and methods.
      {"{{ words | sort | join(',') }}", "A,b,é"},
      {"{{ rows | selectattr('v') | map(attribute='k') | list }}", "[2]"},
      {"{{ [words] | map(attribute='-1') | list }}", "[Undefined]"},
      {"{{ 'a,b,c'.rsplit(',', 1) }}{{ ' a  b'.split() }}",
       "['a,b', 'c']['a', 'b']"},
      {"{{ 'straße' | upper }} {{ 'ΣΑΣ' | lower }}", "STRASSE σας"},
      {"{{ 'aB-ΣΑΣ (x' | title }}", "Ab-Σας (X"},
      {"{{ dict(a=1, **{'b': 2}) }}", "{'a': 1, 'b': 2}"},
      {"{{ strftime_now('%d %b %Y') }}", "04 Mar 2025"},
      // Statements and their scopes.
      {"{% set a = 0 %}{% for w in words %}{% set a = 1 %}{% endfor %}{{ a }}",
       "0"},
      {"{% set n = namespace(a=0) %}{% for w in words %}"
       "{% set n.a = n.a + 1 %}{% endfor %}{{ n.a }}",
       "3"},
      {"{% for w in words if w != 'A' %}{{ loop.index }}{{ loop.last }}"
       "{% endfor %}",
       "1False2True"},
      {"{% for a, b in [(1, 2), (3, 4)] %}{{ b }}{% break %}{% endfor %}", "2"},
      {"{% for w in [] %}a{% else %}b{% endfor %}", "b"},
      {"{% macro f(n, s='!') %}{{ f(n - 1) ~ n if n else s }}{% endmacro %}"
       "{{ f(2) }}",
       "!12"},
      // A name that is first set hides the given value from the start.
      {"{% for w in [1] %}{{ words }}{% endfor %}{% set words = 1 %}", ""},
      {"{% set words %}a{{ words }}{% endset %}{{ words }}", "a"},
      {"{% set words = words[0] %}{{ words }}", "b"},
      {"{% if false %}{% set words = 1 %}{% endif %}{{ words[0] }}", "b"},
      {"{% set a | upper %}b{% endset %}{{ a }}", "B"},
      {"{% generation %}a{% endgeneration %}", "a"},
      {"{% if false %}{{ 1 | wordwrap }}{% endif %}", ""},
  };
  for (const Case& c : cases) {
    const absl::StatusOr<std::string> text = Render(c.source);
    EXPECT_EQ(text.ok() ? *text : text.status().ToString(), c.want) << c.source;
  }
}

TEST(TemplateTest, RefusesByNameAndLine) {
  const Case cases[] = {
      {"{% include 'other' %}", "'include'"},
      {"{{ 'a' | wordwrap }}", "filter 'wordwrap' is not supported"},
      {"{{ 'a' is lower }}", "test 'lower' is not supported"},
      {"{{ 'a'.zfill(2) }}", "method 'zfill' is not supported"},
      {"{% for w in words recursive %}{% endfor %}", "'recursive'"},
      {"{{ words.append(1) }}", "'append' is undefined"},
      {"{{ absent.key }}", "'absent' is undefined"},
      {"{{ absent * 0 }}", "'absent' is undefined"},
      {"{{ 'a' + map }}", "expected a string, but found dict"},
      {"{{ dict(z=1, **map) }}", "'z' twice"},
      {"{{ 2 ** 64 }}", "over 64 bits"},
      {"{{ raise_exception('no ' ~ 1) }}", "the template says: no 1"},
      {"{% if true %}", "expected 'endif'"},
      {"{{ 'a }}", "never closed"},
  };
  for (const Case& c : cases) {
    EXPECT_TRUE(Refused(Render("\n" + c.source), {"line 2", c.want}));
  }
}

TEST(TemplateTest, LimitsNesting) {
  const Case cases[] = {
      {"{{ " + Repeat("(", 5000) + Repeat(")", 5000) + " }}", "200 levels"},
      {"{{ " + Repeat("not ", 5000) + "1 }}", "200 levels"},
      {"{{ " + Repeat("-", 5000) + "1 }}", "200 levels"},
      {Repeat("{% if true %}", 5000), "200 levels"},
      {"{% if a %}" + Repeat("{% elif a %}", 5000), "200 levels"},
      {"{{ 1" + Repeat("|abs", 5000) + " }}", "1000 levels"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "1000 levels"},
      {"{% set n = namespace(a=[]) %}{% for i in range(5000) %}"
       "{% set n.a = [n.a] %}{% endfor %}{{ n.a | tojson }}",
       "200 levels"},
  };
  for (const Case& c : cases) {
    EXPECT_TRUE(Refused(Render(c.source), {c.want})) << c.source.substr(0, 40);
  }
}

TEST(TemplateTest, LimitsWorkAndSize) {
  const Case cases[] = {
      {"{% set r = range(99999) %}"
       "{% for a in r %}{% for b in r if b < 0 and a %}{% endfor %}{% endfor "
       "%}",
       "steps"},
      {"{{ '' * 999999999999 }}", "steps"},
      {"{{ range(100001) }}", "100000 items"},
      {std::string(kMaxSourceBytes + 1, 'a'), "1 MiB"},
  };
  for (const Case& c : cases) {
    EXPECT_TRUE(Refused(Render(c.source), {c.want})) << c.source.substr(0, 40);
  }
}

// Each would take minutes if it counted as one step.
TEST(TemplateTest, CountsTheWorkInsideAnOperation) {
  for (const std::string costly :
       {"half in s", "s.rfind(half)", "s.replace(half, '')",
        "s.strip('b' * 99999 ~ 'a')", "s[999999999]",
        "half.startswith((s[499999:],) * 9999)",
        "([s] * 99999) | map('length')", "{half: 1}[half]",
        "range(9999) | map('string') | map(attribute='0.' * 99999 ~ 0)"}) {
    EXPECT_TRUE(Refused(
        Render("{% set s = 'a' * 999 * 1001 %}{% set half = s[500000:] ~ 'b' %}"
               "{% for i in range(99999) if " +
               costly + " %}{% endfor %}"),
        {"2000000 steps"}))
        << costly;
  }
  std::string names;
  for (int i = 0; i < 20'000; ++i)
    absl::StrAppend(&names, "{% set a", i, "=0 %}");
  EXPECT_TRUE(Refused(Render(names), {"2000000 steps"}));
}

TEST(TemplateTest, LimitsMemoryHoweverManyStepsAreGranted) {
  const Template program = Must(Template::Parse("{{ 'a' * 9999 * 9999 }}"));
  Context context(kNow);
  context.Grant(kMaxSteps);
  EXPECT_TRUE(
      Refused(program.Render(context, [&] { return Value::Mapping(context); }),
              {"32 MiB"}));
  const auto hoard = [&] {
    const Value list = Value::Sequence(context);
    list.items().reserve(kMaxMemoryBytes / sizeof(Value));
    return list;
  };
  EXPECT_TRUE(Refused(program.Render(context, hoard), {"1024 MiB"}));
}

template <typename Choices>
std::string Draw(Random& random, const Choices& choices, int64_t most) {
  std::string text;
  for (int64_t count = random.Below(most + 1); count > 0; --count) {
    text += choices[random.Below(std::ssize(choices))];
  }
  return text;
}

constexpr auto kCharacters = std::to_array<std::string_view>(
    {"a", "b", " ", "\n", "\"", "\\", "\x01", "é", "東", "😀", "{{", "%"});

// The template's own text is digits, and the input has none.
TEST(TemplatePropertyTest, EveryByteKnowsItsOrigin) {
  constexpr auto kSteps = std::to_array<std::string_view>(
      {"s | trim", "s ~ 1", "'2' + s", "s[1:]", "s[::-1]", "s * 2",
       "s.split('a') | join('3')", "s.replace(' ', '4')", "s | list | join",
       "'5%s' % s", "'6{}'.format(s)", "wrap(s)", "{'k': [s]}.k | first"});
  Random random(RandomKey(1));
  for (int trial = 0; trial < 500; ++trial) {
    std::string source = "{% macro wrap(x) %}7{{ x }}8{% endmacro %}";
    for (int i = 0; i < 4; ++i) {
      absl::StrAppend(
          &source, "{% set s = ", kSteps[random.Below(kSteps.size())], " %}");
    }
    const Template program = Must(Template::Parse(source + "{{ s }}"));
    const std::string input = Draw(random, kCharacters, 12);
    Context context(kNow);
    const Text text = Must(program.Render(context, [&] {
      const Value variables = Value::Mapping(context);
      Put(context, variables, Value::String("s"),
          Value::String(Text(input, 1)));
      return variables;
    }));
    for (size_t i = 0; i < text.size(); ++i) {
      const char byte = text.view()[i];
      const Origin origin = text.origin(i);
      ASSERT_TRUE(origin == kFromTemplate ? byte >= '1' && byte <= '8'
                                          : byte == input.at(origin - 1))
          << source << " on " << input;
    }
  }
}

TEST(TemplatePropertyTest, JsonReadsBackAsItsInput) {
  Random random(RandomKey(2));
  for (int trial = 0; trial < 300; ++trial) {
    io::Json value = {Draw(random, kCharacters, 8), random.Normal() * 1e15,
                      random.Uniform() * 1e-4, nullptr};
    value = io::Json::object({{Draw(random, kCharacters, 8), value}});
    for (const char* source :
         {"{{ v | tojson }}",
          "{{ v | tojson(ensure_ascii=true, indent=2) }}"}) {
      const std::string text = Must(Render(source, {{"v", value}}));
      ASSERT_TRUE(Must(io::ParseJson(text, "output")) == value) << text;
    }
  }
}

TEST(TemplatePropertyTest, DamagedTemplatesRenderOrAreRefusedWithALine) {
  constexpr std::string_view kSound =
      "{% macro f(a, b='\\x41') -%}{{ a ~ b }}{% endmacro %}{# note #}"
      "{% for r in rows if r.k is odd %}{{ f(r.v, b=map.z[1:]) | trim }}"
      "{% else %}{% raw %}a{% endraw %}{% endfor %}"
      "{% set a, b = '%d' % 1, {'k': 1.5e1} %}{{ '{}'.format(a) if b }}";
  constexpr auto kDamage = std::to_array<std::string_view>(
      {"{{", "}}", "{%", "%}", "{#",   "(",     ")",    "[",
       "]",  "'",  "\\", "|",  ".",    ",",     "-",    "%",
       "=",  "**", "0",  "é",  " is ", " not ", "none", "words"});
  Random random(RandomKey(3));
  int rendered = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string source(kSound);
    source.replace(random.Below(kSound.size()), random.Below(4),
                   Draw(random, kDamage, 2));
    const absl::StatusOr<std::string> text = Render(source);
    rendered += text.ok();
    ASSERT_TRUE(text.ok() || Refused(text, {"line 1: "})) << source;
  }
  EXPECT_GT(rendered, 100);
  EXPECT_LT(rendered, 2900);
}

}  // namespace
}  // namespace temper::tokenizer::jinja
