#include "registry/family.h"

#include "base/testing.h"
#include "registry/fields.h"
#include "registry/overrides.h"
#include "registry/reference.h"

namespace temper::registry {
namespace {

using ::testing::HasSubstr;

Value Yaml(std::string_view text) { return Must(ParseYaml(text, "a.yaml")); }

struct Settings {
  bool shuffle = true;
  int steps = 3;
  double rate = 0.5;
  std::string mode = "all";
  std::optional<std::string> message;
  std::optional<int64_t> limit = 7;
  std::vector<double> betas = {0.9};
  OrderedMap<int> ranks;
  Value adapter;

  void Declare(Fields& f) {
    f.Add("shuffle", &shuffle, "Shuffles.");
    f.Add("steps", &steps, "Steps.").AtLeast(1).Alias("max_steps");
    f.Add("rate", &rate, "The rate.").Above(0);
    f.Add("mode", &mode, "Which turns.").OneOf({"all", "last"});
    f.Add("message", &message, "A turn.");
    f.Add("limit", &limit, "A limit.");
    f.Add("betas", &betas, "Decays.").AtLeast(0).Below(1);
    f.Add("ranks", &ranks, "Ranks.").AtMost(64);
    f.Add("adapter", &adapter, "The adapter.").PluginOf("peft");
    f.Inert("streaming", "false", "Rows are read first.");
  }

  absl::Status Validate() const {
    if (steps > limit.value_or(steps)) return Refuse("steps exceeds limit.");
    return absl::OkStatus();
  }
};

TEST(FieldsTest, ParsesEveryTypeAndWritesItBack) {
  const Settings settings = Must(Parse<Settings>(
      Yaml("{shuffle: 'False', max_steps: 1e2, rate: '1e-8', mode: null, "
           "message: 007, limit: null, betas: 0.5, ranks: {z: 1, a: 2}, "
           "adapter: {name: x}, streaming: No}")));
  const Value resolved = ToValue(settings);
  EXPECT_EQ(ToInlineYaml(resolved),
            "{shuffle: false, steps: 100, rate: 1.0e-08, mode: all, "
            "message: \"007\", limit: null, betas: [0.5], ranks: {z: 1, a: 2}, "
            "adapter: {name: x}}");
  EXPECT_TRUE(ToValue(Must(Parse<Settings>(Yaml(ToYaml(resolved))))) ==
              resolved);
}

TEST(FieldsTest, RefusesByLineAndKey) {
  struct Case {
    const char* line;
    const char* want;
  };
  constexpr Case kCases[] = {
      {"rate: 1e-4x", "rate: expected a number, but found '1e-4x'."},
      {"rate: .nan", "rate: expected a finite number"},
      {"rate: .inf", "rate: expected a finite number"},
      {"rate: 0", "rate: expected more than 0"},
      {"rate:", "rate: expected a number, but found null."},
      {"steps: 0", "steps: expected at least 1, but found '0'."},
      {"steps: 3000000000", "steps: expected a smaller integer"},
      {"betas: [0.1, 1]", "betas: expected at least 0 and less than 1"},
      {"ranks: {q: 65}", "ranks.q: expected at most 64"},
      {"message: [a]", "message: expected text, but found a list."},
      {"mode: lst",
       "mode: expected one of all, last, but found 'lst'. Did you"},
      {"streaming: true", "streaming: true is not supported. Rows are read"},
      {"stpes: 1", "unknown key [stpes]. Did you mean 'steps'?"},
  };
  for (const Case& c : kCases) {
    EXPECT_TRUE(
        Refused(Parse<Settings>(Yaml(std::string("shuffle: on\n") + c.line)),
                {std::string("a.yaml:2: ") + c.want}));
  }
  EXPECT_TRUE(Refused(Parse<Settings>(Yaml("{steps: 1, max_steps: 2}")),
                      {"'steps' and 'max_steps' are one setting"}));
  EXPECT_TRUE(Refused(Parse<Settings>(Yaml("steps: 8"), "job"),
                      {"a.yaml:1: job: steps exceeds limit."}));
}

TEST(FieldsTest, TakesTextFromTheCommandLineAsTyped) {
  const auto message = [](const char* arg) {
    return Must(Parse<Settings>(Must(ReadCommandLine({arg})))).message;
  };
  EXPECT_EQ(message("message=a: b"), "a: b");
  EXPECT_EQ(message("message="), "");
  EXPECT_EQ(message("message=null"), std::nullopt);
  EXPECT_TRUE(Refused(Parse<Settings>(Must(ReadCommandLine({"rate=fast"}))),
                      {"command line: rate: expected a number"}));
}

struct LoraParams {
  int r = 8;
  double alpha = 16;

  void Declare(Fields& f) {
    f.Add("r", &r, "The rank.").AtLeast(1);
    f.Add("alpha", &alpha, "The scale.");
  }
};

struct FileParams {
  std::string path;

  void Declare(Fields& f) { f.Add("path", &path, "A file.").Required(); }
};

using TestFamily = Family<int, int>;

TestFamily Adapters(std::string default_plugin = "") {
  return TestFamily(
      {"peft", "peft_config", std::move(default_plugin)},
      {
          {"lora", "Low rank.",
           +[](const LoraParams& params, int layers) -> TestFamily::Result {
             return params.r * layers;
           }},
          {"file",
           "From a file.",
           +[](const FileParams&, int) -> TestFamily::Result { return 0; },
           {"cuda", "npu"}},
      });
}

TEST(FamilyTest, TakesEveryFormOfParameters) {
  const TestFamily family = Adapters();
  EXPECT_EQ(Must(family.Create(Yaml("{name: lora, r: 4}"), 10)), 40);
  EXPECT_EQ(Must(family.Create(R"({"name": "lora", "r": "4"})", 10)), 40);
  EXPECT_EQ(Must(family.Create("lora", 10)), 80);
}

TEST(FamilyTest, ListsUnknownAndExpectedKeysSortedAsStrings) {
  EXPECT_EQ(Adapters()
                .Create(Yaml("name: lora\nzeta: 1\n10: 1\ntrue: 1\n9: 1"), 1)
                .status()
                .message(),
            "a.yaml:2: peft plugin 'lora': unknown keys [10, 9, true, zeta]. "
            "Expected keys: [alpha, name, r].");
}

TEST(FamilyTest, RefusesBadConfigs) {
  const TestFamily family = Adapters();
  EXPECT_TRUE(Refused(
      family.Create("lroa", 1),
      {"unknown peft plugin 'lroa'", "file, lora", "Did you mean 'lora'?"}));
  EXPECT_TRUE(Refused(family.Create(Yaml("r: 4"), 1), {"`name` is missing"}));
  EXPECT_TRUE(Refused(family.Create("{\"name\"", 1), {"peft_config", "YAML"}));
  EXPECT_TRUE(Refused(family.Create("file", 1), {"'path' is required"}));
  EXPECT_TRUE(Refused(family.Create("{name: lora, r: 0}", 1),
                      {"r: expected at least 1"}));
}

TEST(FamilyTest, FillsInDefaults) {
  const TestFamily family = Adapters("lora");
  EXPECT_EQ(ToInlineYaml(Must(family.Resolve(Yaml("r: 2")))),
            "{name: lora, r: 2, alpha: 16.0}");
  EXPECT_EQ(Must(family.Create(Value(), 10)), 80);
}

TEST(FamilyTest, RefusesOtherDevices) {
  const TestFamily family = Adapters();
  EXPECT_OK(family.CheckDevice(Yaml("lora"), "cpu"));
  EXPECT_OK(family.CheckDevice(Yaml("file"), "npu"));
  EXPECT_TRUE(Refused(family.CheckDevice(Yaml("file"), "cpu"),
                      {"'file'", "only on cuda or npu", "device is cpu"}));
}

TEST(ReferenceTest, DescribesPlugins) {
  const TestFamily family = Adapters();
  EXPECT_THAT(PluginsText({&family}),
              HasSubstr("  lora\n    Low rank.\n"
                        "      r: 8  (integer, at least 1)\n"));
  EXPECT_THAT(
      PluginsMarkdown({&family}),
      testing::AllOf(HasSubstr("Devices: cuda, npu."),
                     HasSubstr("| `path` | text | required | A file.")));
}

TEST(ReferenceTest, WritesASchema) {
  const TestFamily family = Adapters();
  Settings settings;
  Fields fields;
  settings.Declare(fields);
  const Value schema = Yaml(JsonSchema(fields.Describe(), {&family}));
  EXPECT_EQ(ToJson(*schema.Find("properties")->Find("max_steps")),
            R"({"type": "integer", "minimum": 1.0, "description": "Steps.", )"
            R"("default": 3})");
  EXPECT_THAT(ToJson(*schema.Find("properties")->Find("adapter")),
              HasSubstr("#/definitions/peft"));
  EXPECT_THAT(ToJson(*schema.Find("definitions")->Find("peft")),
              HasSubstr(R"("const": "lora")"));
}

}  // namespace
}  // namespace temper::registry
