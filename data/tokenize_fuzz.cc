// The input is a JSON file of rows, in any of their forms.

#include "base/fuzz/fuzz.h"
#include "data/tokenize.h"
#include "tokenizer/tokenizer.h"

namespace temper {

bool Fuzz(std::string_view input) {
  static const auto* const tiny = new tokenizer::Tokenizer(
      tokenizer::Tokenizer::Load("tokenizer/testdata/tiny").value());
  static const auto* const encoder = new tokenizer::ChatEncoder(
      tokenizer::ChatEncoder::Create(*tiny, FuzzFolder(), {}).value());
  data::Notes notes;
  const std::string path = WriteFuzzFile("rows.jsonl", input);
  const auto sources =
      data::FindSources(registry::Value::Text(path), {}, notes);
  CHECK_OK(sources.status());
  const auto rows =
      data::Tokenize(*sources, *encoder, {.cutoff_len = 256}, notes);
  CHECK(rows.ok() || rows.status().message().starts_with(path))
      << rows.status();
  return rows.ok();
}

}  // namespace temper
