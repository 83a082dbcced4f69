// The input is a template.

#include "base/fuzz/fuzz.h"
#include "io/json.h"
#include "nlohmann/json.hpp"
#include "tokenizer/jinja/template.h"
#include "tokenizer/unicode.h"

namespace temper {

namespace jinja = tokenizer::jinja;

bool Fuzz(std::string_view input) {
  static const io::Json* const variables = new io::Json(*io::ParseJson(
      R"({"s": " Éa b,\n\"ç\" 😀", "n": -7, "big": 9223372036854775807,
          "x": 2.5, "l": [3, 1, 2], "d": {"k": null, "t": true},
          "messages": [{"role": "user", "content": "Hi"},
                       {"role": "assistant", "content": "", "n": 1}]})",
      "variables"));
  if (tokenizer::ValidUtf8Prefix(input) < input.size()) return false;
  const auto program = jinja::Template::Parse(input);
  if (!program.ok()) return false;
  jinja::Context context(absl::CivilSecond(2026, 1, 2));
  // Endless loops would take most of the fuzzer's time.
  context.Spend(jinja::kFirstSteps - 50'000);
  const auto text = program->Render(
      context, [&] { return jinja::FromJson(context, *variables); });
  if (!text.ok()) return false;
  CHECK_EQ(tokenizer::ValidUtf8Prefix(text->view()), text->size());
  return true;
}

}  // namespace temper
