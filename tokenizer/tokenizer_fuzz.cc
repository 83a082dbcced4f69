// The input is tokenizer.json, tokenizer_config.json and a text.

#include <string>

#include "base/fuzz/fuzz.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

namespace temper {
namespace {

void CheckEncoding(const tokenizer::Tokenizer& tokenizer, std::string_view text,
                   const tokenizer::Encoding& encoding) {
  CHECK_EQ(encoding.ranges.size(), encoding.ids.size());
  tokenizer::ByteRange last;
  for (const tokenizer::ByteRange& range : encoding.ranges) {
    CHECK(range.begin <= range.end && range.end <= text.size());
    CHECK(range.begin >= last.begin && range.end >= last.end);
    last = range;
  }
  tokenizer::StreamDecoder stream(tokenizer);
  for (const int32_t id : encoding.ids) {
    CHECK(id >= 0 && id < tokenizer.vocab_size()) << id;
    stream.Add(id);
  }
  stream.Finish();
  const std::string decoded = tokenizer.Decode(encoding.ids);
  CHECK_EQ(tokenizer::ValidUtf8Prefix(decoded), decoded.size());
}

}  // namespace

bool Fuzz(std::string_view input) {
  const auto [json, rest] = SplitInput(input);
  const auto [config, text] = SplitInput(rest);
  const auto tokenizer = tokenizer::Tokenizer::FromJson(json, config);
  if (!tokenizer.ok()) return false;
  const tokenizer::ByteRange plain = {text.size() / 2, text.size()};
  const auto encoding = tokenizer->Encode(
      text, {.post_process = true, .ranges = true, .plain_text = {&plain, 1}});
  if (encoding.ok()) CheckEncoding(*tokenizer, text, *encoding);
  return encoding.ok();
}

}  // namespace temper
