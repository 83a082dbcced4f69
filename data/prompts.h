// The `prompts` file of `temper generate`.

#ifndef TEMPER_DATA_PROMPTS_H_
#define TEMPER_DATA_PROMPTS_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/status.h"
#include "nlohmann/json.hpp"
#include "registry/fields.h"
#include "tokenizer/chat/conversation.h"

namespace temper::data {

class ColumnNames;
class Row;

// Text that is encoded without the chat template.
struct RawPrompt {
  std::string text;
};

// A line with `audio_filepath`, which is a line of a speech manifest.
struct AudioPrompt {
  // The whole line, for `offset`, `duration`, `lang` and the like.
  io::Json line;
};

// Ids that were tokenised elsewhere, and not yet checked against a vocabulary.
struct TokenPrompt {
  std::vector<int32_t> ids;
};

struct Prompt {
  // Such as "prompts.jsonl:3", for messages.
  std::string where;
  std::variant<RawPrompt, tokenizer::Conversation, AudioPrompt, TokenPrompt>
      input;
  // Unset if the line has no `adapter`, or a null one.
  std::optional<std::string> adapter;
  // The row's `id`, or a like column such as `task_id`. Null if it has none.
  io::Json id;
};

// Reads a file of any format and form that training reads, with `columns` as
// the config's key of that name. Refuses a file without rows.
//
// A row that has exactly one of `prompt`, `messages` and `audio_filepath`,
// under that very name, is taken as it stands: text in `prompt` is raw unless
// there is a `system` or `tools`, and all of `messages` is the prompt.
//
// Any other row is read as for training, and loses its reply if it has one: the
// final assistant turn, the two sides of a pair, or the last run of targets in
// `input_ids`. A `text` row is raw.
absl::StatusOr<std::vector<Prompt>> ReadPrompts(
    const std::filesystem::path& path,
    const registry::OrderedMap<std::string>& columns = {});

// Reads one row of that kind. The result has no `where`.
absl::StatusOr<Prompt> PromptOfRow(const io::Json& row);

// Reads a row as training does, whatever its columns are named, and takes its
// reply off. The result has no `where`.
absl::StatusOr<Prompt> PromptOfTrainingRow(const ColumnNames& names, Row row);

}  // namespace temper::data

#endif  // TEMPER_DATA_PROMPTS_H_
