#include "data/encode_row.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "data/converters.h"
#include "data/names.h"
#include "data/question.h"
#include "data/row.h"
#include "tokenizer/tokenizer.h"

namespace temper::data {
namespace {

using tokenizer::ChatEncoder;
using tokenizer::Conversation;
using tokenizer::EncodedChat;

bool IsEmptyReply(const tokenizer::Message& message) {
  return message.role == "assistant" && message.supervised &&
         message.tool_calls.empty() && message.reasoning.empty() &&
         absl::StripAsciiWhitespace(message.content).empty();
}

bool IsEmptyRequest(const tokenizer::Message& message) {
  return message.role == "user" &&
         absl::StripAsciiWhitespace(message.content).empty();
}

uint64_t HashOf(const Conversation& conversation, uint64_t seed) {
  RandomKey hash(seed);
  for (const tokenizer::Message& message : conversation.messages) {
    hash = hash.Fold(message.role).Fold(message.content);
  }
  return hash.Bits(0);
}

// A conversation has the hash that it has with its reply, so that `eval_size`
// holds out the same rows as for supervised tuning or DPO.
void AddPrompt(Question question, Encoded& encoded) {
  if (auto* chat = std::get_if<Conversation>(&question.prompt.input)) {
    if (question.reference) {
      chat->messages.push_back({"assistant", *question.reference});
    }
    encoded.conversation = true;
    encoded.text_hash = HashOf(*chat, 0);
    if (question.rejected)
      encoded.text_hash = HashOf(*question.rejected, encoded.text_hash);
  } else {
    encoded.notes.emplace_back(
        "prompts kept as raw text, with no chat template");
    RandomKey hash(0);
    for (const int32_t id : question.tokens) hash = hash.Fold(id);
    encoded.text_hash = hash.Bits(0);
  }
  const size_t size = question.tokens.size();
  encoded.documents.push_back(
      {std::move(question.tokens), std::vector<uint8_t>(size)});
}

absl::Status AddConversation(const Conversation& conversation,
                             const ChatEncoder& encoder, Encoded& encoded) {
  if (conversation.messages.empty()) return Refuse("the row has no messages.");
  encoded.conversation = true;
  encoded.text_hash = HashOf(conversation, encoded.text_hash);
  if (std::ranges::any_of(conversation.messages, IsEmptyReply)) {
    encoded.notes.emplace_back("conversations kept with an empty reply");
  }
  if (std::ranges::any_of(conversation.messages, IsEmptyRequest)) {
    encoded.notes.emplace_back("conversations kept with an empty user turn");
  }
  ABSL_ASSIGN_OR_RETURN(EncodedChat chat,
                        encoded.label
                            ? encoder.EncodeForClassifier(conversation)
                            : encoder.Encode(conversation));
  if (encoded.pair && chat.rows.size() > 1) {
    return Refuse(
        "the template drops the reasoning of earlier turns, so one side of "
        "this pair would need several rows. Set train_on=last.");
  }
  if (chat.rows.empty()) {
    encoded.notes.emplace_back("rows dropped, with no assistant turn to learn");
  } else if (chat.rows.size() > 1) {
    encoded.notes.emplace_back(
        "conversations split by turn, as the template drops earlier reasoning");
  }
  for (const std::string& change : chat.role_changes) {
    encoded.notes.push_back(
        absl::StrCat("conversations with ", change, ", to suit the template"));
  }
  encoded.specials_as_text += chat.specials_kept_as_text;
  std::ranges::move(chat.rows, std::back_inserter(encoded.documents));
  return absl::OkStatus();
}

absl::Status AddPair(const Pair& pair, const ChatEncoder& encoder,
                     Encoded& encoded) {
  ABSL_RETURN_IF_ERROR(
      At("chosen", AddConversation(pair.chosen, encoder, encoded)));
  if (encoded.documents.empty()) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(
      At("rejected", AddConversation(pair.rejected, encoder, encoded)));
  if (encoded.documents.size() < 2) encoded.documents.clear();
  return absl::OkStatus();
}

absl::Status AddText(const std::string& text, const ChatEncoder& encoder,
                     Encoded& encoded) {
  if (absl::StripAsciiWhitespace(text).empty()) {
    encoded.notes.emplace_back("rows dropped, with empty text");
    return absl::OkStatus();
  }
  encoded.text_hash = RandomKey(0).Fold(text).Bits(0);
  encoded.can_split = !encoded.label;
  ABSL_ASSIGN_OR_RETURN(encoded.documents.emplace_back(),
                        encoded.label ? encoder.EncodeForClassifier(text)
                                      : encoder.EncodeText(text));
  return absl::OkStatus();
}

absl::Status AddTokenIds(TokenIds row, const ChatEncoder& encoder,
                         Encoded& encoded) {
  if (row.ids.empty()) {
    encoded.notes.emplace_back("rows dropped, with no input_ids");
    return absl::OkStatus();
  }
  const int32_t vocab_size = encoder.tokenizer().vocab_size();
  RandomKey hash(0);
  for (const int32_t id : row.ids) {
    if (id >= vocab_size) {
      return Refuse(
          "'input_ids' has the id %d, but the tokenizer's ids end at %d. "
          "Tokenise the rows with this model's tokenizer, or give their text.",
          id, vocab_size - 1);
    }
    hash = hash.Fold(id);
  }
  encoded.text_hash = hash.Bits(0);
  if (encoded.label) std::ranges::fill(row.is_target, 0);
  encoded.can_split = !encoded.label && std::count(row.is_target.begin() + 1,
                                                   row.is_target.end(), 0) == 0;
  encoded.documents.push_back({std::move(row.ids), std::move(row.is_target)});
  return absl::OkStatus();
}

absl::Status AddExample(Example example, const ChatEncoder& encoder,
                        Encoded& encoded) {
  if (const auto* conversation = std::get_if<Conversation>(&example)) {
    return AddConversation(*conversation, encoder, encoded);
  }
  if (const auto* pair = std::get_if<Pair>(&example)) {
    return AddPair(*pair, encoder, encoded);
  }
  if (auto* ids = std::get_if<TokenIds>(&example)) {
    return AddTokenIds(std::move(*ids), encoder, encoded);
  }
  return AddText(std::get<PlainText>(example).text, encoder, encoded);
}

}  // namespace

absl::Status CheckKind(bool pair, std::optional<bool> pairs_wanted) {
  if (pair == pairs_wanted.value_or(pair)) return absl::OkStatus();
  if (pair) {
    return Refuse(
        "the row is a pair of a chosen and a rejected reply, among supervised "
        "rows or in a supervised run. Train on pairs with the `dpo` or `rm` "
        "command.");
  }
  return Refuse(
      "the row is not a pair: it has no 'chosen' and 'rejected'. Train on such "
      "rows with the `train` command.");
}

absl::StatusOr<Encoded> EncodeRow(io::Json object, const Source& source,
                                  const ChatEncoder& encoder,
                                  const EncodeRowOptions& options) {
  Encoded encoded;
  for (const auto& [standard, in_file] : source.columns.renames()) {
    for (const auto& [name, value] : object.items()) {
      if (SameName(name, in_file)) encoded.renamed_columns.push_back(in_file);
    }
  }
  if (options.prompt_only) {
    ABSL_ASSIGN_OR_RETURN(
        Question question,
        ReadQuestion(std::move(object), source, options.cells, encoder));
    AddPrompt(std::move(question), encoded);
    return encoded;
  }
  Row row(std::move(object), source.columns, options.cells);
  if (options.ignore_loss_masks) row.IgnoreLossMasks();
  if (options.pairs.value_or(false)) row.PreferPair();
  // Taken first, because a converter reads `label: false` as a loss mask.
  if (options.labelled) {
    ABSL_ASSIGN_OR_RETURN(encoded.label, TakeLabel(row, options.cells));
  }
  ABSL_ASSIGN_OR_RETURN(Example example, Convert(source.converter, row));
  encoded.has_loss_mask = row.has_loss_mask();
  encoded.pair = std::holds_alternative<Pair>(example);
  // Checked first, because it explains more than the template's error would.
  ABSL_RETURN_IF_ERROR(CheckKind(encoded.pair, options.pairs));
  encoded.form = row.form();
  encoded.notes = std::move(row.notes());
  encoded.corrections = row.corrections();
  ABSL_RETURN_IF_ERROR(AddExample(std::move(example), encoder, encoded));
  return encoded;
}

}  // namespace temper::data
