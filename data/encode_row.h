// Turns one row of a data file into token ids and targets.

#ifndef TEMPER_DATA_ENCODE_ROW_H_
#define TEMPER_DATA_ENCODE_ROW_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "data/labels.h"
#include "data/sources.h"
#include "io/json.h"
#include "tokenizer/chat/chat_encoder.h"

namespace temper::data {

struct EncodeRowOptions {
  // Whether the row must be a pair, or must not. Unset, it may be either.
  std::optional<bool> pairs;
  // Whether it is a classification row.
  bool labelled = false;
  // Whether it gives only its prompt, as data/question.h reads that.
  bool prompt_only = false;
  // As for Row, and as Row::IgnoreLossMasks.
  bool cells = false;
  bool ignore_loss_masks = false;
};

// What one record becomes, before any of it is cut.
struct Encoded {
  bool pair = false;
  bool conversation = false;
  // Whether it is one document with no prompt, which may go on in further rows.
  bool can_split = false;
  // As Row::has_loss_mask, and as Tokenized::masks_changed_targets.
  bool has_loss_mask = false;
  bool masks_changed_targets = false;
  // A pair's two sides, or else a document for each row. None if dropped.
  std::vector<tokenizer::EncodedRow> documents;
  // Set for a classification row, whose document has no target.
  std::optional<Label> label;
  uint64_t text_hash = 0;
  int64_t specials_as_text = 0;
  // As those of Row.
  std::string_view form;
  std::vector<std::string> notes;
  std::vector<std::string_view> corrections;
  std::vector<std::string> renamed_columns;
};

// Refuses a pair where none is wanted, and the reverse.
absl::Status CheckKind(bool pair, std::optional<bool> pairs_wanted);

// Requires an object. Thread-safe. Callers add the file and line to errors.
absl::StatusOr<Encoded> EncodeRow(io::Json object, const Source& source,
                                  const tokenizer::ChatEncoder& encoder,
                                  const EncodeRowOptions& options);

}  // namespace temper::data

#endif  // TEMPER_DATA_ENCODE_ROW_H_
