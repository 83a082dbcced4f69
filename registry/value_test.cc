#include "registry/value.h"

#include <bit>
#include <cmath>

#include "base/random.h"
#include "base/testing.h"
#include "registry/overrides.h"

namespace temper::registry {
namespace {

Value Yaml(std::string_view text) { return Must(ParseYaml(text, "a.yaml")); }

TEST(ParseYamlTest, KeepsOrderTextQuotesAndLines) {
  const Value config = Yaml("z: 007\n\nb: '1'\nempty:\nlist:\n  - x\n  - ~\n");
  EXPECT_EQ(ToInlineYaml(config),
            R"({z: 007, b: "1", empty: null, list: [x, null]})");
  EXPECT_EQ(config.Find("b")->origin(), "a.yaml:3");
  EXPECT_EQ(config.Find("empty")->origin(), "a.yaml:4");
  EXPECT_EQ(config.Find("list")->items()[0].origin(), "a.yaml:6");
}

TEST(ParseYamlTest, ReadsWhatPeopleWrite) {
  struct Case {
    const char* text;
    const char* want;
  };
  constexpr Case kCases[] = {
      {"", "null"},
      {"# only a comment\n", "null"},
      {"---\na: 1\n...\n", "{a: 1}"},
      {"a: |\n  x\n  y\n", R"({a: "x\ny\n"})"},
      {"a: |+\n  x\n\n", R"({a: "x\n\n"})"},
      {"a: 1\n  ", "{a: 1}"},
      {"a: !!str 1", R"({a: "1"})"},
      {"{\n\t\"a\":1,\n\t\"b\": [true]\n}\n", "{a: 1, b: [true]}"},
      {R"({"a": "\ud83d\ude00\/"})", R"({a: "😀/"})"},
      {"a: &b {x: 1, y: 2}\nc: {<<: *b, y: 3}",
       "{a: {x: 1, y: 2}, c: {y: 3, x: 1}}"},
  };
  for (const Case& c : kCases) {
    EXPECT_EQ(ToInlineYaml(Yaml(c.text)), c.want) << c.text;
  }
}

TEST(ParseYamlTest, RefusesByLine) {
  struct Case {
    std::string text;
    const char* where;
    const char* why;
  };
  const Case kCases[] = {
      {"a: 1\nb: 2\na: 3\n", "a.yaml:3", "'a' was already given on line 1"},
      {"a: 1\n---\nb: 2\n", "a.yaml:2", "first document"},
      {"[a],b", "a.yaml:1", "first document"},
      {"a: \"x\nb: 2\n", "a.yaml:3", "never closed"},
      {"a: 1\nb: !env X", "a.yaml:2", "tag '!env'"},
      {"a:\n\tb: 1\n", "a.yaml:2", "not tabs"},
      {"a:\n  b:\u00a01\n  c: 2\n", "a.yaml:3", "no-break space"},
      {"```yaml\na: 1\n```\n", "a.yaml:1", "Markdown fence"},
      {"a: {{ x }}", "a.yaml:1", "quotes"},
      {"a: &x [*x]", "a.yaml:1", "itself"},
      {"a: 1\n\x04\nb: 2", "a.yaml:2", "0x04"},
      {"<<: 1", "a.yaml:1", "takes mappings"},
      {std::string(65, '[') + std::string(65, ']'), "a.yaml:1", "64 levels"},
      {std::string(1'000'000, '['), "a.yaml:1", "64 levels"},
  };
  for (const Case& c : kCases) {
    EXPECT_TRUE(Refused(ParseYaml(c.text, "a.yaml"), {c.where, c.why}));
  }
}

TEST(ParseYamlTest, BoundsWhatAliasesExpandTo) {
  std::string wide = "a0: &a0 x\n";
  std::string deep = wide;
  for (int i = 1; i < 80; ++i) {
    absl::StrAppendFormat(&wide, "a%1$d: &a%1$d [*a%2$d, *a%2$d]\n", i, i - 1);
    absl::StrAppendFormat(&deep, "a%1$d: &a%1$d [*a%2$d]\n", i, i - 1);
  }
  EXPECT_TRUE(Refused(ParseYaml(wide, "a.yaml"), {"aliases expanded"}));
  EXPECT_TRUE(Refused(ParseYaml(deep, "a.yaml"), {"64 levels"}));
}

TEST(ParseYamlTest, RefusesTooManyValuesBeforeScanningThem) {
  EXPECT_TRUE(Refused(ParseYaml("[" + std::string(8'000'000, ','), "a.yaml"),
                      {"a.yaml:1: more than 1,000,000 values"}));
}

TEST(ParseYamlTest, EveryEscapeGivesUtf8) {
  EXPECT_EQ(Must(ParseYaml(R"("\_à\_\N\xa0\L")", "a.yaml")).text(),
            "\u00a0à\u00a0\u0085\u00a0\u2028");
}

TEST(ToYamlTest, AVeryLongKeyReadsBack) {
  const std::string key(2000, 'k');
  const Value inner = Value::Mapping({{key, Value::Int(1)}, {"b", {}}});
  const Value outer =
      Value::Mapping({{key, inner}, {"c", Value::List({inner})}});
  EXPECT_EQ(Must(ParseYaml(ToYaml(outer), "a.yaml")), outer);
  EXPECT_EQ(Must(ParseYaml(ToInlineYaml(outer), "a.yaml")), outer);
}

TEST(ReadCommandLineTest, RefusesBytesThatRunYamlCouldNotHold) {
  EXPECT_OK(ReadCommandLine({"model=café"}));
  EXPECT_TRUE(
      Refused(ReadCommandLine({"model=caf\xe9"}), {"caf\\xe9", "UTF-8"}));
}

TEST(ReadYamlFileTest, TakesWindowsFiles) {
  const auto path =
      WriteTestFile(ScratchDir() / "a.yaml", "\xef\xbb\xbfx: 1\r\ny: b\r\n");
  EXPECT_EQ(ToInlineYaml(Must(ReadYamlFile(path))), "{x: 1, y: b}");
}

TEST(ValueTest, ConvertsNumbersInEverySpelling) {
  for (const char* text : {"1e-4", "1.0e-4", "1E-4", "0.0001", "+.0001"}) {
    EXPECT_EQ(Must(Value::Plain(text).AsDouble()), 1e-4) << text;
  }
  for (const char* text : {"fast", "1e-4x", "", "--1", "0x10", "1e999", "1_"}) {
    EXPECT_TRUE(Refused(Value::Plain(text).AsDouble("lr"), {"lr: expected"}));
  }
  for (const char* text : {"1000", "1_000", "1e3", "1000.0"}) {
    EXPECT_EQ(Must(Value::Plain(text).AsInt()), 1000) << text;
  }
  for (const char* text : {"1.5", ".nan", ".inf", "9223372036854775808"}) {
    EXPECT_TRUE(Refused(Value::Plain(text).AsInt(), {"integer"}));
  }
  EXPECT_TRUE(std::isnan(Must(Value::Plain("NaN").AsDouble())));
  EXPECT_EQ(Must(Value::Plain("-.inf").AsDouble()), -INFINITY);
}

TEST(ValueTest, WritesDoublesExactly) {
  EXPECT_EQ(Value::Double(1e-8).text(), "1.0e-08");
  Random random(RandomKey(1));
  for (int i = 0; i < 2000; ++i) {
    const auto x = std::bit_cast<double>(random.Bits());
    if (std::isnan(x)) continue;
    EXPECT_EQ(Must(Value::Double(x).AsDouble()), x);
  }
}

std::string RandomText(Random& random) {
  constexpr const char* kPieces[] = {
      "a", "null", "true", "No", "1",  "e",    ".",      "-",
      " ", ": ",   "#",    "[",  "]",  "{",    "}",      ",",
      "'", "\"",   "\\",   "\n", "\t", "\r",   "&",      "*",
      "!", "|",    "<<",   "~",  "é",  "\x01", "\u0085", "\u2028"};
  std::string text;
  for (int64_t count = random.Below(4); count > 0; --count) {
    text += kPieces[random.Below(std::size(kPieces))];
  }
  return text;
}

Value RandomValue(Random& random, int depth) {
  const int64_t kind = random.Below(depth < 4 ? 6 : 3);
  if (kind == 0) return {};
  if (kind == 1) return Value::Text(RandomText(random));
  if (kind == 2) return Value::Plain(RandomText(random));
  Value value = kind == 3 ? Value::List() : Value::Mapping();
  for (int64_t count = random.Below(4); count > 0; --count) {
    Value child = RandomValue(random, depth + 1);
    if (value.is_list()) {
      value.Append(std::move(child));
    } else {
      value.Set(RandomText(random), std::move(child));
    }
  }
  return value;
}

TEST(ToYamlTest, RandomTreesReadBackEqual) {
  Random random(RandomKey(2));
  for (int i = 0; i < 1000; ++i) {
    const Value value = RandomValue(random, 0);
    ASSERT_TRUE(Yaml(ToYaml(value)) == value) << ToYaml(value);
    ASSERT_TRUE(Yaml(ToInlineYaml(value)) == value) << ToInlineYaml(value);
  }
}

TEST(ParseYamlTest, RandomTextIsRefusedOrSurvivesRewriting) {
  Random random(RandomKey(3));
  for (int i = 0; i < 3000; ++i) {
    std::string text;
    for (int piece = 0; piece < 5; ++piece) text += RandomText(random);
    const absl::StatusOr<Value> value = ParseYaml(text, "a.yaml");
    ASSERT_TRUE(value.ok() ? Yaml(ToYaml(*value)) == *value
                           : Refused(value, {"a.yaml:"}))
        << text;
  }
}

TEST(ToYamlTest, WritesBlocks) {
  constexpr std::string_view kText =
      "lm loss:\n  1: 2.5\nsets:\n  - a: [1, 2]\n    b: {}\n  - x\n";
  EXPECT_EQ(ToYaml(Yaml(kText)), kText);
}

TEST(ToJsonTest, TypesOnlyUnquotedLiterals) {
  EXPECT_EQ(
      ToJson(Yaml("{a: False, b: [1_000, 1e-8, '1', x, ~], 3: .inf}")),
      R"({"a": false, "b": [1000, 1.0e-08, "1", "x", null], "3": ".inf"})");
}

std::string Overridden(std::string_view file, std::vector<std::string> args) {
  args.insert(args.begin(), WriteTestFile(ScratchDir() / "lr=1.yaml", file));
  return ToInlineYaml(Must(ReadCommandLine(args, {"seed"})));
}

TEST(ReadCommandLineTest, LaysArgumentsOverTheFile) {
  struct Case {
    const char* file;
    std::vector<std::string> args;
    const char* want;
  };
  const Case kCases[] = {
      {"a: 1\nb: 2",
       {"a=3", "c=[1, x]", "b=null"},
       "{a: 3, b: null, c: [1, x]}"},
      {"", {"a.b.c=1", "a.d=2"}, "{a: {b: {c: 1}, d: 2}}"},
      {R"(p: '{"name": "x", "r": 8}')", {"p.r=4"}, "{p: {name: x, r: 4}}"},
      {"p_config: x", {"p_config.r=4"}, "{p_config: {name: x, r: 4}}"},
      {"p: {name: x, r: 8}", {"p={s: 1}"}, "{p: {name: x, r: 8, s: 1}}"},
      {"p: {name: x, r: 8}", {"p={name: y}"}, "{p: {name: y}}"},
      {"",
       {"--a-b", "x", "y", "--c", "-1", "--d"},
       "{a_b: [x, y], c: -1, d: true}"},
      {"", {"--a-b=x-y"}, "{a_b: x-y}"},
      {"", {"--p", "a=x", "b=y", "seed=1"}, R"({p: ["a=x", "b=y"], seed: 1})"},
  };
  for (const Case& c : kCases) EXPECT_EQ(Overridden(c.file, c.args), c.want);
}

TEST(ReadCommandLineTest, KeepsTextAsTyped) {
  for (const std::string text : {"Note: a, b", "[x", "'hi'", "no", "007", "~",
                                 "", " a #1 ", "{{ x }}", "a=b\n- c"}) {
    const Value config = Must(ReadCommandLine({"message=" + text}));
    EXPECT_EQ(Must(config.Find("message")->AsText()), text);
  }
}

TEST(ReadCommandLineTest, RefusesWhatIsNoSetting) {
  EXPECT_TRUE(Refused(ReadCommandLine({"a=1", "b"}), {"key=value", "'b'"}));
  EXPECT_TRUE(Refused(ReadCommandLine({"a..b=1"}), {"'a..b' is not a key"}));
  EXPECT_TRUE(
      Refused(ReadCommandLine({"a=1", "a.b=2"}), {"a: expected a map"}));
  EXPECT_TRUE(Refused(ReadCommandLine({"absent.yaml"}), {"absent.yaml"}));
  const std::string list = WriteTestFile(ScratchDir() / "a.yaml", "- a\n");
  EXPECT_TRUE(Refused(ReadCommandLine({list}), {"a.yaml:1", "found a list"}));
}

}  // namespace
}  // namespace temper::registry
