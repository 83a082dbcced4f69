#include "data/question.h"

#include <utility>

#include "data/converters.h"
#include "data/row.h"
#include "data/sources.h"
#include "tokenizer/chat/chat_encoder.h"

namespace temper::data {
namespace {

using tokenizer::Conversation;

// Returns the row's conversation with its reply, if it is read as one.
std::optional<Conversation> WholeConversation(Converter converter, Row row) {
  absl::StatusOr<Example> example = Convert(converter, row);
  if (!example.ok()) return std::nullopt;
  if (auto* pair = std::get_if<Pair>(&*example)) return std::move(pair->chosen);
  if (auto* chat = std::get_if<Conversation>(&*example))
    return std::move(*chat);
  return std::nullopt;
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
  const io::Json* cell = FindNamed(columns, column);
  if (cell == nullptr) return std::nullopt;
  return cell->is_string() ? cell->get<std::string>() : io::DumpJson(*cell);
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
  absl::StatusOr<Prompt> alone = PromptOfTrainingRow(source.columns, row);
  if (alone.ok()) question.prompt = *std::move(alone);
  std::optional<Conversation> whole = WholeConversation(source.converter, row);
  if (whole && whole->messages.size() > 1 &&
      whole->messages.back().role == "assistant") {
    question.reference = std::move(whole->messages.back().content);
    whole->messages.pop_back();
    question.prompt.input = *std::move(whole);
  } else {
    ABSL_RETURN_IF_ERROR(alone.status());
    // In test sets this is often a number or a list, which no reply may be.
    if (const io::Json* answer = row.Find("answer")) {
      question.reference = answer->is_string() ? answer->get<std::string>()
                                               : io::DumpJson(*answer);
    }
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
