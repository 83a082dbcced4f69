#include "data/question.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "data/converters.h"
#include "data/row.h"
#include "data/sources.h"
#include "tokenizer/chat/chat_encoder.h"

namespace temper::data {
namespace {

using tokenizer::Conversation;

std::optional<std::string> TextOf(const io::Json* cell) {
  if (cell == nullptr) return std::nullopt;
  std::string text =
      cell->is_string() ? cell->get<std::string>() : io::DumpJson(*cell);
  if (absl::StripAsciiWhitespace(text).empty()) return std::nullopt;
  return text;
}

// Returns the row's conversation with its reply, if it is read as one. Sets
// `rejected` and `has_targets`.
std::optional<Conversation> WholeConversation(Converter converter, Row row,
                                              Question& question) {
  absl::StatusOr<Example> example = Convert(converter, row);
  if (!example.ok()) return std::nullopt;
  auto* chat = std::get_if<Conversation>(&*example);
  if (auto* pair = std::get_if<Pair>(&*example)) {
    question.rejected = std::move(pair->rejected);
    chat = &pair->chosen;
  }
  question.has_targets =
      chat == nullptr || std::ranges::count(chat->messages, "assistant",
                                            &tokenizer::Message::role) > 0;
  if (chat == nullptr) return std::nullopt;
  return std::move(*chat);
}

}  // namespace

io::Json Question::PromptAsJson() const {
  if (const auto* raw = std::get_if<RawPrompt>(&prompt.input)) return raw->text;
  const auto* chat = std::get_if<Conversation>(&prompt.input);
  if (chat == nullptr) return tokens;
  io::Json messages = io::Json::array();
  for (const tokenizer::Message& message : chat->messages) {
    messages.push_back({{"role", message.role}, {"content", message.content}});
  }
  return messages;
}

std::optional<std::string> Question::Cell(std::string_view column) const {
  return TextOf(FindNamed(columns, column));
}

io::Json Question::Id() const {
  return prompt.id.is_null() ? io::Json(prompt.where) : prompt.id;
}

absl::StatusOr<Question> ReadQuestion(io::Json object, const Source& source,
                                      bool cells,
                                      const tokenizer::ChatEncoder& encoder) {
  const Row row(object, source.columns, cells);
  Question question;
  question.columns = std::move(object);
  const absl::StatusOr<Prompt> alone = PromptOfTrainingRow(source.columns, row);
  if (alone.ok()) question.prompt = *alone;
  std::optional<Conversation> whole =
      WholeConversation(source.converter, row, question);
  if (whole && whole->messages.size() > 1 &&
      whole->messages.back().role == "assistant") {
    const io::Json reply = whole->messages.back().content;
    question.reference = TextOf(&reply);
    whole->messages.pop_back();
    question.prompt.input = *std::move(whole);
  } else {
    ABSL_RETURN_IF_ERROR(alone.status());
    // In test sets this is often a number or a list, which no reply may be.
    question.reference = TextOf(row.Find("answer"));
  }
  ABSL_ASSIGN_OR_RETURN(question.tokens,
                        EncodePrompt(question.prompt, encoder));
  return question;
}

absl::StatusOr<std::vector<int32_t>> EncodePrompt(
    const Prompt& prompt, const tokenizer::ChatEncoder& encoder) {
  absl::StatusOr<std::vector<int32_t>> tokens =
      Refuse("audio_filepath needs a speech model, and this one takes text.");
  if (const auto* raw = std::get_if<RawPrompt>(&prompt.input)) {
    tokens = encoder.EncodeRawPrompt(raw->text);
  } else if (const auto* chat = std::get_if<Conversation>(&prompt.input)) {
    tokens = encoder.EncodePrompt(*chat);
  } else if (const auto* given = std::get_if<TokenPrompt>(&prompt.input)) {
    tokens = given->ids;
  }
  if (tokens.ok() && tokens->empty()) return Refuse("the prompt is empty.");
  return tokens;
}

}  // namespace temper::data
