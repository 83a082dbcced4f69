// Reads, converts and tokenises every row of some sources, on many threads and
// with only a few thousand rows of text in memory at a time.

#ifndef TEMPER_DATA_TOKENIZE_H_
#define TEMPER_DATA_TOKENIZE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "base/status.h"
#include "data/dataset.h"
#include "data/long_rows.h"
#include "data/notes.h"
#include "data/sources.h"
#include "tokenizer/chat/chat_encoder.h"

namespace temper::data {

// Whether rows are also needed as data/question.h reads them.
enum class Questions : uint8_t {
  kNone,
  kAlso,
  // Each stored row is then a prompt alone, and has no target.
  kOnly,
};

struct TokenizeOptions {
  // Whether rows must be pairs, or must not. Unset, the first row decides.
  std::optional<bool> pairs;
  // Whether they are classification rows, and as LoadOptions::label_names.
  bool labelled = false;
  std::vector<std::string> label_names;
  int64_t cutoff_len = 0;
  LongRows long_rows = LongRows::kTruncate;
  int threads = 1;
  bool show_progress = false;
  Questions questions = Questions::kNone;
};

struct Tokenized {
  std::shared_ptr<RowStore> store = std::make_shared<RowStore>();
  // Source i has the stored rows [source_starts[i], source_starts[i + 1]).
  std::vector<int64_t> source_starts{0};
  // For each stored row, a hash of the text that it was made from. Copies of a
  // row share it, as do the rows made of one conversation or long text.
  std::vector<uint64_t> text_hashes;
  // The files' names, as `columns` spells them, of the renamed columns found.
  std::set<std::string> renamed_columns;
  // Whether any stored row went through the chat template.
  bool has_conversations = false;
  // Whether a loss mask that release 0.1.0 did not read changed a row.
  bool masks_changed_targets = false;
  // Every other phrase for LoadedData::corrections.
  std::set<std::string> corrections;
  // Whether long_rows=split made several rows of any text.
  bool has_split_texts = false;
  // How many of the files' rows had each form.
  std::map<std::string, int64_t> forms;
  TokenLoss loss;
  // Unless Questions::kNone: each row as read, at its Origin::number - 1.
  struct RowAsRead {
    std::string json;
    bool cells = false;
    size_t source = 0;
  };
  std::vector<RowAsRead> as_read;
};

// Fits each document to `cutoff_len`, and drops a row with a document that has
// nothing to learn; both go in `notes`. The error is that of the first bad row.
absl::StatusOr<Tokenized> Tokenize(absl::Span<const Source> sources,
                                   const tokenizer::ChatEncoder& encoder,
                                   const TokenizeOptions& options,
                                   Notes& notes);

}  // namespace temper::data

#endif  // TEMPER_DATA_TOKENIZE_H_
