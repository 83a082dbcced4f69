#include "data/prompts.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "data/converters.h"
#include "data/files/records.h"
#include "data/forms.h"
#include "data/messages.h"
#include "data/names.h"
#include "data/row.h"
#include "data/tool_lists.h"
#include "io/environment.h"
#include "io/json.h"

namespace temper::data {
namespace {

using tokenizer::Conversation;
using Input = decltype(Prompt::input);

absl::StatusOr<Input> ReadChat(io::Json list, const char* column, Row& row) {
  ABSL_ASSIGN_OR_RETURN(Messages messages,
                        ReadMessages(std::move(list), column, row));
  ABSL_ASSIGN_OR_RETURN(Conversation chat, TakeSystemAndTools(row));
  ABSL_ASSIGN_OR_RETURN(chat,
                        AppendMessages(std::move(chat), std::move(messages)));
  DropRepeatedTools(chat, row);
  return chat;
}

absl::StatusOr<Input> ReadPromptColumn(Row& row) {
  ABSL_ASSIGN_OR_RETURN(io::Json prompt, row.TakeTextOrMessages("prompt"));
  if (prompt.is_string()) {
    if (!row.HasContent("tools") && !row.HasContent("system")) {
      return RawPrompt{prompt.get<std::string>()};
    }
    prompt = {{"role", "user"}, {"content", prompt}};
  }
  return ReadChat(std::move(prompt), "prompt", row);
}

// A form is known by its reply as well as its request, so a row without one
// gets an empty one. The reply that the run's `columns` name comes first, so
// that the row is read in the form that the run was trained on.
void AddMissingReply(const ColumnNames& names, Row& row) {
  if (HasWholeForm(row)) return;
  for (const auto& [standard, in_file] : names.renames()) {
    if ((standard == "completion" && row.HasContent("prompt")) ||
        (standard == "output" && row.HasContent("instruction"))) {
      row.Add(standard, "");
      return;
    }
  }
  const bool calls = row.HasContent("query") && row.HasContent("tools");
  row.Add(calls ? "answers" : "response", "");
}

TokenPrompt PromptOf(TokenIds tokens) {
  const auto& targets = tokens.is_target;
  const auto last = std::find(targets.rbegin(), targets.rend(), 1);
  const auto context = std::find(last, targets.rend(), 0);
  // If all tokens or none are targets, nothing marks a reply.
  if (context != targets.rend()) tokens.ids.resize(targets.rend() - context);
  return {std::move(tokens.ids)};
}

Conversation PromptOf(Pair pair) {
  Messages& messages = pair.chosen.messages;
  messages.erase(
      std::ranges::mismatch(messages, pair.rejected.messages, SameTurn).in1,
      messages.end());
  return std::move(pair.chosen);
}

absl::StatusOr<Input> ReadTrainingRow(const ColumnNames& names, Row& row) {
  // In test sets this is often a number or a list, which no reply may be.
  row.Take("answer");
  AddMissingReply(names, row);
  ABSL_ASSIGN_OR_RETURN(Example example, ConvertPrompt(row));
  if (auto* plain = std::get_if<PlainText>(&example)) {
    return RawPrompt{std::move(plain->text)};
  }
  if (auto* tokens = std::get_if<TokenIds>(&example)) {
    return PromptOf(std::move(*tokens));
  }
  auto* pair = std::get_if<Pair>(&example);
  Conversation chat = pair != nullptr
                          ? PromptOf(std::move(*pair))
                          : std::get<Conversation>(std::move(example));
  if (!chat.messages.empty() && chat.messages.back().role == "assistant") {
    chat.messages.pop_back();
  }
  if (chat.messages.empty() || (chat.messages.back().role == "user" &&
                                chat.messages.back().content.empty())) {
    return Refuse("the row has no request before its reply.");
  }
  return chat;
}

absl::StatusOr<Input> ReadInput(const io::Json& line, const ColumnNames& names,
                                Row& row) {
  const auto given = [&](const char* column) {
    return row.HasContent(column) && !row.IsRenamed(column);
  };
  const bool prompt = given("prompt");
  const bool messages = given("messages");
  if (given("audio_filepath")) {
    if (!prompt && !messages) return AudioPrompt{line};
    return Refuse("the line has both 'audio_filepath' and '%s'. Keep one.",
                  prompt ? "prompt" : "messages");
  }
  if (prompt == messages) return ReadTrainingRow(names, row);
  return prompt ? ReadPromptColumn(row)
                : ReadChat(row.Take("messages"), "messages", row);
}

io::Json TakeId(Row& row) {
  for (const char* column : {"id", "_id", "custom_id", "prompt_id",
                             "question_id", "task_id", "uid", "uuid"}) {
    if (row.HasContent(column)) return row.Take(column);
  }
  return nullptr;
}

absl::Status ReadPrompt(const io::Json& line, bool cells,
                        const ColumnNames& names, Prompt& prompt) {
  Row row(line, names, cells);
  if (row.HasContent("adapter")) {
    ABSL_ASSIGN_OR_RETURN(prompt.adapter, row.TakeText("adapter"));
  }
  ABSL_ASSIGN_OR_RETURN(prompt.input, ReadInput(line, names, row));
  prompt.id = TakeId(row);
  // Other columns, such as expected answers, are the user's own.
  for (const std::string& column : row.UnusedColumns()) {
    const std::string suggestion = DidYouMean(column, {"adapter", "tools"});
    if (!suggestion.empty()) {
      return Refuse("unknown key '%s'.%s", column, suggestion);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Prompt>> ReadPrompts(
    const std::filesystem::path& path,
    const registry::OrderedMap<std::string>& columns) {
  ABSL_ASSIGN_OR_RETURN(const ColumnNames names, ColumnNames::Create(columns));
  std::vector<Prompt> prompts;
  const RecordSink sink{
      .add = [&](const Record& record) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(
            const io::Json line,
            io::ParseJson(record.json, path.string(), record.line));
        Prompt& prompt = prompts.emplace_back();
        prompt.where = absl::StrCat(path.string(), ":", record.line);
        return At(prompt.where, ReadPrompt(line, record.cells, names, prompt));
      },
      .is_known_column =
          [&](std::string_view name) {
            return SameName(name, "audio_filepath") ||
                   !names.StandardName(name).empty();
          },
      .skipped = [](const std::string& /*what*/, int64_t /*line*/) {}};
  ABSL_RETURN_IF_ERROR(ReadRecords(io::ExpandHome(path), sink,
                                   {.is_likely_column = IsFormColumn}));
  if (prompts.empty()) return Refuse("%s has no prompts.", path.string());
  return prompts;
}

absl::StatusOr<Prompt> PromptOfRow(const io::Json& row) {
  ABSL_ASSIGN_OR_RETURN(const ColumnNames names, ColumnNames::Create({}));
  Prompt prompt;
  ABSL_RETURN_IF_ERROR(ReadPrompt(row, /*cells=*/false, names, prompt));
  return prompt;
}

absl::StatusOr<Prompt> PromptOfTrainingRow(const ColumnNames& names, Row row) {
  Prompt prompt;
  ABSL_ASSIGN_OR_RETURN(prompt.input, ReadTrainingRow(names, row));
  prompt.id = TakeId(row);
  return prompt;
}

}  // namespace temper::data
