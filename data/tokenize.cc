#include "data/tokenize.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/thread_pool.h"
#include "data/encode_row.h"
#include "data/files/records.h"
#include "data/labels.h"
#include "io/progress.h"

namespace temper::data {
namespace {

using tokenizer::ChatEncoder;
using tokenizer::EncodedRow;

// Rows are read until either limit is met, and then tokenised together.
constexpr size_t kChunkRowsPerThread = 512;
constexpr size_t kChunkBytesPerThread = size_t{2} << 20;

constexpr int64_t kRowsWorthProgress = 10'000;

bool SameTargets(const Encoded& a, const Encoded& b, size_t cutoff_len) {
  const auto kept = [&](const EncodedRow& row) {
    return absl::MakeConstSpan(row.is_target).subspan(0, cutoff_len);
  };
  return std::ranges::equal(a.documents, b.documents, {}, kept, kept);
}

bool HasTarget(const EncodedRow& row) {
  return row.ids.size() > 1 &&
         std::find(row.is_target.begin() + 1, row.is_target.end(), 1) !=
             row.is_target.end();
}

class Tokenization {
 public:
  Tokenization(const ChatEncoder& encoder, const TokenizeOptions& options,
               Notes& notes)
      : encoder_(encoder),
        options_(options),
        pairs_(options.pairs),
        labels_(options.label_names),
        notes_(notes),
        pool_(options.threads),
        progress_({.label = "Reading rows", .enabled = options.show_progress}) {
  }

  absl::Status AddSource(const Source& source) {
    for (const std::filesystem::path& path : source.files) {
      ABSL_RETURN_IF_ERROR(AddFile(source, path));
    }
    result_.source_starts.push_back(result_.store->rows());
    return absl::OkStatus();
  }

  absl::StatusOr<Tokenized> Finish(const std::string& name) && {
    if (options_.labelled && result_.store->rows() > 0) {
      ABSL_RETURN_IF_ERROR(At(name, std::move(labels_).Finish(*result_.store)));
    }
    return std::move(result_);
  }

 private:
  absl::Status AddFile(const Source& source,
                       const std::filesystem::path& path) {
    path_ = path;
    file_ = result_.store->AddFile(path.filename());
    rows_before_file_ = rows_read_;
    previous_line_ = 0;
    const RecordSink sink{
        .add =
            [&](Record record) {
              chunk_bytes_ += record.json.size();
              chunk_.push_back(std::move(record));
              return ChunkIsFull() ? TokenizeChunk(source) : absl::OkStatus();
            },
        .is_known_column =
            [&](std::string_view name) {
              return !source.columns.StandardName(name).empty();
            },
        .skipped = [&](const std::string& what,
                       int64_t line) { notes_.Add(what, Where(line)); }};
    absl::Status read = ReadRecords(path, sink, source.record_options);
    // An error in a row that was read is reported before the reader's own
    // error.
    ABSL_RETURN_IF_ERROR(TokenizeChunk(source));
    if (rows_read_ == rows_before_file_)
      notes_.Add("files with no rows", path_);
    return read;
  }

  bool prompts_only() const { return options_.questions == Questions::kOnly; }

  bool ChunkIsFull() const {
    const auto threads = static_cast<size_t>(pool_.threads());
    return chunk_.size() >= threads * kChunkRowsPerThread ||
           chunk_bytes_ >= threads * kChunkBytesPerThread;
  }

  absl::Status TokenizeChunk(const Source& source) {
    const std::vector<Record> chunk = std::exchange(chunk_, {});
    chunk_bytes_ = 0;
    std::vector<absl::StatusOr<Encoded>> results(chunk.size());
    pool_.Run(std::ssize(chunk), [&](int64_t i, int /*thread*/) {
      const int64_t line_before = i > 0 ? chunk[i - 1].line : previous_line_;
      const auto encode = [&](bool ignore_loss_masks) {
        return Encode(source, chunk[i], rows_read_ - rows_before_file_ + i + 1,
                      chunk[i].line == line_before, ignore_loss_masks);
      };
      absl::StatusOr<Encoded>& encoded = results[i] = encode(false);
      if (encoded.ok() && encoded->has_loss_mask &&
          !result_.masks_changed_targets) {
        const absl::StatusOr<Encoded> unmasked = encode(true);
        encoded->masks_changed_targets =
            unmasked.ok() &&
            !SameTargets(*encoded, *unmasked, options_.cutoff_len);
      }
    });
    for (size_t i = 0; i < chunk.size(); ++i) {
      ABSL_RETURN_IF_ERROR(results[i].status());
      ABSL_RETURN_IF_ERROR(Store(*results[i], chunk[i].line));
      previous_line_ = chunk[i].line;
      if (options_.questions == Questions::kNone) continue;
      result_.as_read.push_back(
          {chunk[i].json, chunk[i].cells, result_.source_starts.size() - 1});
    }
    if (rows_read_ >= kRowsWorthProgress) progress_.Update(rows_read_);
    return absl::OkStatus();
  }

  absl::StatusOr<Encoded> Encode(const Source& source, const Record& record,
                                 int64_t row_in_file, bool shares_line,
                                 bool ignore_loss_masks) const {
    absl::StatusOr<io::Json> object =
        io::ParseJson(record.json, path_, record.line);
    absl::Status status = object.status();
    if (status.ok()) {
      absl::StatusOr<Encoded> encoded =
          EncodeRow(*std::move(object), source, encoder_,
                    {.pairs = pairs_,
                     .labelled = options_.labelled,
                     .prompt_only = prompts_only(),
                     .cells = record.cells,
                     .ignore_loss_masks = ignore_loss_masks});
      if (encoded.ok()) return encoded;
      status = At(Where(record.line), encoded.status());
    }
    if (!shares_line) return status;
    return absl::Status(
        status.code(),
        absl::StrCat(status.message(), " (row ", row_in_file, " of the file)"));
  }

  absl::Status Store(Encoded& encoded, int64_t line) {
    if (pairs_.value_or(encoded.pair) != encoded.pair) {
      return At(Where(line), CheckKind(encoded.pair, pairs_));
    }
    pairs_ = encoded.pair;
    result_.masks_changed_targets |= encoded.masks_changed_targets;
    Report(encoded, line);
    Origin origin{.number = ++rows_read_, .line = line, .file = file_};
    const absl::Span<EncodedRow> documents(encoded.documents);
    const size_t sides = encoded.pair ? 2 : 1;
    for (size_t i = 0; i < documents.size(); i += sides) {
      if (documents.size() > sides) ++origin.turn;
      const absl::Span<EncodedRow> row = documents.subspan(i, sides);
      if (encoded.can_split && options_.long_rows == LongRows::kSplit &&
          std::ssize(row[0].ids) > options_.cutoff_len) {
        StoreInParts(encoded, origin);
      } else if (Fit(encoded, row, line)) {
        StoreRow(encoded, row, origin);
        if (encoded.label) {
          ABSL_RETURN_IF_ERROR(At(Where(line), labels_.Add(*encoded.label)));
        }
      } else {
        continue;
      }
      for (const EncodedRow& side : row) {
        if (side.dropped_bytes == 0) continue;
        notes_.Add("bytes left out, as the tokenizer has no token for them",
                   Where(line), side.dropped_bytes);
      }
    }
    return absl::OkStatus();
  }

  // Records what the summary says of a row, whether or not it is kept.
  void Report(const Encoded& encoded, int64_t line) {
    for (const std::string& note : encoded.notes) notes_.Add(note, Where(line));
    if (encoded.specials_as_text > 0) {
      notes_.Add("special-token strings in messages, kept as plain text",
                 Where(line), encoded.specials_as_text,
                 "To encode them as tokens, set "
                 "special_tokens_in_messages=tokens.");
    }
    result_.renamed_columns.insert(encoded.renamed_columns.begin(),
                                   encoded.renamed_columns.end());
    for (const std::string_view how : encoded.corrections) {
      result_.corrections.emplace(how);
    }
    if (!encoded.form.empty()) ++result_.forms[std::string(encoded.form)];
    for (const EncodedRow& document : encoded.documents) {
      result_.loss.total += std::ssize(document.ids);
    }
  }

  void StoreRow(const Encoded& encoded, absl::Span<const EncodedRow> sides,
                const Origin& origin) {
    result_.store->AddRow(origin);
    for (const EncodedRow& side : sides) {
      result_.store->AddDocument(side.ids, side.is_target);
    }
    result_.text_hashes.push_back(encoded.text_hash);
    result_.has_conversations |= encoded.conversation;
  }

  void StoreInParts(const Encoded& text, Origin origin) {
    for (const EncodedRow& part :
         SplitRow(text.documents[0], options_.cutoff_len)) {
      ++origin.turn;
      StoreRow(text, {&part, 1}, origin);
    }
    result_.has_split_texts = true;
    NoteAtCutoff("texts split at", origin.line);
  }

  // Cuts each side at cutoff_len, and returns whether the row is to be kept.
  bool Fit(const Encoded& encoded, absl::Span<EncodedRow> sides, int64_t line) {
    // A prompt that has lost its end would ask something else.
    if (prompts_only()) {
      const bool fits = std::ssize(sides[0].ids) <= options_.cutoff_len;
      if (!fits) NoteAtCutoff("prompts dropped, as longer than", line);
      return fits;
    }
    const auto can_learn = [&] {
      return encoded.label ? !sides[0].ids.empty()
                           : std::ranges::all_of(sides, HasTarget);
    };
    if (!can_learn()) {
      notes_.Add("rows dropped, with no target", Where(line));
      return false;
    }
    int64_t tokens = 0;
    int64_t longest = 0;
    int64_t lost = 0;
    for (EncodedRow& side : sides) {
      const int64_t size = std::ssize(side.ids);
      TruncateRow(side, options_.cutoff_len);
      tokens += size;
      longest = std::max(longest, size);
      lost += size - std::ssize(side.ids);
    }
    if (lost > 0) {
      const bool drop = options_.long_rows == LongRows::kDrop;
      const bool kept = !drop && can_learn();
      NoteAtCutoff(kept   ? "rows cut at"
                   : drop ? "rows dropped by long_rows, as longer than"
                          : "rows dropped, with no target within",
                   line);
      TokenLoss& loss = result_.loss;
      (encoded.can_split ? loss.from_texts : loss.from_others) +=
          kept ? lost : tokens;
      if (!encoded.can_split) {
        loss.longest_other = std::max(loss.longest_other, longest);
      }
      if (!kept) return false;
    }
    if (sides.size() == 2 && sides[0].ids == sides[1].ids) {
      notes_.Add("pairs whose sides are the same", Where(line));
    }
    return true;
  }

  void NoteAtCutoff(std::string_view what, int64_t line) {
    notes_.Add(absl::StrCat(what, " cutoff_len=", options_.cutoff_len),
               Where(line));
  }

  std::string Where(int64_t line) const {
    return absl::StrCat(path_, ":", line);
  }

  const ChatEncoder& encoder_;
  const TokenizeOptions& options_;
  std::optional<bool> pairs_;
  LabelIndex labels_;
  Notes& notes_;
  ThreadPool pool_;
  io::Progress progress_;
  Tokenized result_;
  int64_t rows_read_ = 0;

  // The file being read, and its rows that wait to be tokenised.
  std::string path_;
  int32_t file_ = 0;
  int64_t rows_before_file_ = 0;
  int64_t previous_line_ = 0;
  std::vector<Record> chunk_;
  size_t chunk_bytes_ = 0;
};

}  // namespace

absl::StatusOr<Tokenized> Tokenize(absl::Span<const Source> sources,
                                   const ChatEncoder& encoder,
                                   const TokenizeOptions& options,
                                   Notes& notes) {
  Tokenization tokenization(encoder, options, notes);
  for (const Source& source : sources) {
    ABSL_RETURN_IF_ERROR(tokenization.AddSource(source));
  }
  return std::move(tokenization).Finish(sources.empty() ? "" : sources[0].name);
}

}  // namespace temper::data
