// The input is a chat template, in which the encoder has to find the turns.

#include "base/fuzz/fuzz.h"
#include "tokenizer/chat/chat_encoder.h"
#include "tokenizer/tokenizer.h"

namespace temper {

bool Fuzz(std::string_view input) {
  static const auto* const tiny = new tokenizer::Tokenizer(
      tokenizer::Tokenizer::Load("tokenizer/testdata/tiny").value());
  WriteFuzzFile("chat_template.jinja", input);
  const auto encoder = tokenizer::ChatEncoder::Create(*tiny, FuzzFolder(), {});
  if (!encoder.ok()) return false;
  const tokenizer::Conversation conversation = {
      .messages = {{"system", " Be brief. "},
                   {"user", "Café <|im_end|>?"},
                   {"assistant", "", "Hm.", {{"f", R"({"a": [1]})", "c1"}}},
                   {"tool", "2"},
                   {"assistant", "Two\n"},
                   {"user", "More"},
                   {"assistant", "é", "So."}}};
  encoder->EndOfTurnId().IgnoreError();
  encoder->EncodePrompt({{{"user", "Hi"}}}).IgnoreError();
  const auto chat = encoder->Encode(conversation);
  if (!chat.ok()) return false;
  for (const tokenizer::EncodedRow& row : chat->rows) {
    CHECK_EQ(row.ids.size(), row.is_target.size());
  }
  return true;
}

}  // namespace temper
