#include "data/load.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/random.h"
#include "base/text.h"
#include "data/hold_out.h"
#include "data/labels.h"
#include "data/loaded_rows.h"
#include "data/notes.h"
#include "data/row.h"
#include "data/sources.h"
#include "data/tokenize.h"

namespace temper::data {
namespace {

constexpr double kMaxCutoffLen = 1 << 30;

std::string Describe(std::string_view title, const Dataset& dataset) {
  std::vector<int64_t> lengths(dataset.rows());
  int64_t tokens = 0;
  int64_t targets = 0;
  for (int64_t row = 0; row < dataset.rows(); ++row) {
    lengths[row] = dataset.Tokens(row);
    tokens += lengths[row];
    targets += dataset.Targets(row);
  }
  std::ranges::sort(lengths);
  const auto percentile = [&](int64_t percent) {
    return WithCommas(lengths[(dataset.rows() * percent + 99) / 100 - 1]);
  };
  const char* unit = dataset.pairs() ? "pair" : "row";
  const std::string learnt =
      dataset.label_names().empty()
          ? absl::StrFormat("%.1f%% of them targets",
                            100 * static_cast<double>(targets) /
                                static_cast<double>(tokens))
          : absl::StrCat(WithCommas(std::ssize(dataset.label_names())),
                         " labels");
  return absl::StrFormat(
      "%s: %s %s%s, %s tokens, %s\n"
      "  tokens a %s: median %s, p90 %s, p99 %s, longest %s\n%s",
      title, WithCommas(dataset.rows()), unit, dataset.rows() == 1 ? "" : "s",
      WithCommas(tokens), learnt, unit, percentile(50), percentile(90),
      percentile(99), percentile(100), DescribeLabels(dataset));
}

std::vector<std::string> Corrections(const Tokenized& rows,
                                     const tokenizer::ChatEncoder& encoder) {
  std::vector<std::string> corrections(rows.corrections.begin(),
                                       rows.corrections.end());
  if (rows.masks_changed_targets) {
    corrections.emplace_back(
        "text marked as not to be trained on, as by train: false, is no longer "
        "a target");
  }
  if (rows.has_conversations && encoder.uses_chatml_with_eos()) {
    corrections.emplace_back(
        "chatml-tools ends replies with the model's EOS, and no longer with "
        "<|im_end|>");
  }
  return corrections;
}

// Counts the rows of `eval` that `training` has too, as when both keys name a
// data set that has only one split.
void NoteSharedRows(const LoadedRows& training, LoadedRows& eval) {
  const absl::flat_hash_set<uint64_t> trained(training.rows.text_hashes.begin(),
                                              training.rows.text_hashes.end());
  std::vector<bool> shared;
  shared.reserve(eval.rows.text_hashes.size());
  for (const uint64_t hash : eval.rows.text_hashes) {
    shared.push_back(trained.contains(hash));
  }
  if (std::ranges::count(shared, true) == 0) return;
  const Dataset rows = HeldRows(eval, shared);
  eval.notes.Add("rows that train_dataset has too", rows.Name(0), rows.rows(),
                 "They flatter the scores. Remove them, or use eval_size.");
}

// `training` may be null.
absl::StatusOr<LoadedData> LoadEvalDataset(
    const DataConfig& config, const tokenizer::ChatEncoder& encoder,
    const LoadOptions& options, const LoadedRows* training) {
  ABSL_ASSIGN_OR_RETURN(LoadedRows loaded, LoadRows(Purpose::kEvaluation,
                                                    config, encoder, options));
  if (training != nullptr) NoteSharedRows(*training, loaded);
  const std::vector<bool> none(loaded.rows.store->rows());
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, Mix(loaded, none, options.seed));
  return LoadedData{.dataset = dataset,
                    .summary = FallbackNotice(loaded, encoder) +
                               Describe(loaded.key, dataset) +
                               DescribeReading(loaded, config.cutoff_len),
                    .label_names = dataset.label_names()};
}

}  // namespace

void DataConfig::Declare(registry::Fields& fields) {
  fields.Add("train_dataset", &train_dataset,
             "A data file, a folder, a glob, a dataset YAML, a hub data set, "
             "or a list of those; for speech, a mapping of NeMo keys.");
  fields.Add("eval_dataset", &eval_dataset,
             "The rows to evaluate on, given as `train_dataset` is.");
  fields
      .Add("eval_size", &eval_size,
           "Holds out rows of `train_dataset` to evaluate on, chosen by "
           "`seed`: a share below 1, or a count.")
      .AtLeast(0);
  fields.Add("columns", &columns,
             "Other names of columns, as in `{prompt: question, completion: "
             "answer}`.");
  fields
      .Add("cutoff_len", &cutoff_len,
           "The most tokens of a row. `long_rows` says what becomes of a "
           "longer one.")
      .AtLeast(2)
      .AtMost(kMaxCutoffLen);
  fields
      .Add("long_rows", &long_rows,
           "A row over `cutoff_len` loses its tail, goes on in further rows if "
           "it is plain text, or is left out.")
      .OneOf({"truncate", "split", "drop"});
  fields
      .Add("text_rows", &text_rows,
           "What one row of a plain-text file is. By default a line of a "
           "`.txt` file, and the whole of a Markdown file.")
      .OneOf({"line", "paragraph", "file"});
  fields
      .Add("max_samples", &max_samples,
           "Trains on at most this many rows: the first of each data set, in "
           "proportion to its size.")
      .AtLeast(1);
}

absl::Status DataConfig::Validate() const {
  if (eval_size < 0 || (eval_size > 1 && eval_size != std::floor(eval_size))) {
    return Refuse("eval_size is %s. Give a share below 1, or a whole number.",
                  ShortestDecimal(eval_size));
  }
  if (eval_size > 0 && !eval_dataset.is_null()) {
    return Refuse("eval_size and eval_dataset are both set. Keep one.");
  }
  if (!ParseLongRows(long_rows)) {
    return Refuse("long_rows is '%s'. Use truncate, split or drop.", long_rows);
  }
  if (max_samples.value_or(1) < 1) {
    return Refuse("max_samples is %d. It must be at least 1.", *max_samples);
  }
  return ColumnNames::Create(columns).status();
}

absl::StatusOr<LoadedData> LoadForTraining(
    const DataConfig& config, const tokenizer::ChatEncoder& encoder,
    const LoadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(LoadedRows loaded,
                        LoadRows(Purpose::kTraining, config, encoder, options));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<bool> held,
      HoldOut(loaded.rows, config.eval_size, options.seed, loaded.notes));
  ABSL_ASSIGN_OR_RETURN(const Dataset train,
                        Mix(loaded, held, options.seed, config.max_samples));
  const std::string notice = FallbackNotice(loaded, encoder);
  LoadedData data{.dataset = train,
                  .summary = notice + Describe(loaded.key, train) +
                             DescribeReading(loaded, config.cutoff_len) +
                             WarningsOfLabels(train),
                  .corrections = Corrections(loaded.rows, encoder),
                  .has_conversations = loaded.rows.has_conversations,
                  .label_names = train.label_names()};
  if (config.eval_size > 0) {
    data.eval = HeldRows(loaded, held);
    data.summary += Describe("held out by eval_size", *data.eval);
  } else if (!config.eval_dataset.is_null()) {
    LoadOptions same_kind = options;
    if (options.kind == RowKind::kAsFirstRow) {
      same_kind.kind = train.pairs() ? RowKind::kPairs : RowKind::kSupervised;
    }
    same_kind.label_names = train.label_names();
    ABSL_ASSIGN_OR_RETURN(const LoadedData eval,
                          LoadEvalDataset(config, encoder, same_kind, &loaded));
    data.eval = eval.dataset;
    data.summary += absl::StripPrefix(eval.summary, notice);
  }
  return data;
}

absl::StatusOr<LoadedData> LoadForEvaluation(
    const DataConfig& config, const tokenizer::ChatEncoder& encoder,
    const LoadOptions& options) {
  if (config.eval_size == 0) {
    return LoadEvalDataset(config, encoder, options, nullptr);
  }
  ABSL_ASSIGN_OR_RETURN(LoadedData data,
                        LoadForTraining(config, encoder, options));
  data.dataset = std::exchange(data.eval, std::nullopt).value_or(data.dataset);
  return data;
}

}  // namespace temper::data
