#include "data/loaded_rows.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"

namespace temper::data {
namespace {

using Uses = std::vector<Dataset::Use>;

constexpr double kMaxRows = 500'000'000;

absl::Status CheckRenamesWereFound(const LoadedRows& loaded) {
  for (const Source& source : loaded.sources) {
    for (const auto& [standard, in_file] : source.columns.renames()) {
      if (loaded.rows.renamed_columns.contains(in_file)) continue;
      return Refuse(
          "columns: '%s' is to be read from '%s', but no row of %s "
          "has that column.",
          standard, in_file, source.name);
    }
  }
  return absl::OkStatus();
}

// Appends size * weight rows to `uses`: whole passes over `rows`, then a seeded
// sample for the remainder.
absl::Status SampleRows(const Source& source, int32_t index,
                        std::vector<int64_t> rows, uint64_t seed, Uses& uses,
                        Notes& notes) {
  const int64_t available = std::ssize(rows);
  const int64_t size = source.size.value_or(available);
  // Without the margin, 0.29 * 100 would round down to 28.
  const double drawn = static_cast<double>(size) * source.weight + 1e-9;
  if (drawn + static_cast<double>(uses.size()) > kMaxRows) {
    return Refuse("%s: size and weight ask for more than %s rows.", source.name,
                  WithCommas(static_cast<int64_t>(kMaxRows)));
  }
  const auto total = static_cast<int64_t>(drawn);
  if (available == 0) {
    notes.Add("data sets with no row left", source.name);
    return absl::OkStatus();
  }
  if (total != available) {
    Random(RandomKey(seed).Fold("size").Fold(index)).Shuffle(rows);
  }
  const int64_t distinct = std::min(available, total);
  if (distinct < available) {
    notes.Add("rows left out by size and weight", source.name,
              available - distinct);
  }
  if (total > distinct) {
    notes.Add("repeats added by size and weight", source.name,
              total - distinct);
  }
  for (int32_t pass = 0; pass * distinct < total; ++pass) {
    const auto begin = std::ssize(uses);
    for (int64_t i = 0; i < std::min(distinct, total - pass * distinct); ++i) {
      uses.push_back({rows[i], index, pass});
    }
    std::ranges::sort(uses.begin() + begin, uses.end(), {},
                      &Dataset::Use::stored);
  }
  return absl::OkStatus();
}

// Keeps `count` of `uses`: the first of each source, in proportion to its size.
// Requires them to be in order of source.
void KeepFirst(int64_t count, Uses& uses) {
  const int64_t total = std::ssize(uses);
  Uses kept;
  for (auto first = uses.begin(); first != uses.end();) {
    const auto last = std::ranges::upper_bound(first, uses.end(), first->source,
                                               {}, &Dataset::Use::source);
    const int64_t share =
        (last - uses.begin()) * count / total - std::ssize(kept);
    kept.insert(kept.end(), first, first + share);
    first = last;
  }
  uses = std::move(kept);
}

}  // namespace

std::optional<LongRows> ParseLongRows(std::string_view name) {
  if (name == "truncate") return LongRows::kTruncate;
  if (name == "split") return LongRows::kSplit;
  if (name == "drop") return LongRows::kDrop;
  return std::nullopt;
}

absl::StatusOr<LoadedRows> LoadRows(Purpose purpose, const DataConfig& config,
                                    const tokenizer::ChatEncoder& encoder,
                                    const LoadOptions& options,
                                    Questions questions) {
  ABSL_RETURN_IF_ERROR(config.Validate());
  const bool training = purpose == Purpose::kTraining;
  const registry::Value& value =
      training ? config.train_dataset : config.eval_dataset;
  LoadedRows loaded{.key = training ? "train_dataset" : "eval_dataset"};
  if (value.is_null()) {
    return Refuse("%s is not set. Name a file, as in %s=chats.jsonl.",
                  loaded.key, loaded.key);
  }
  auto sources = FindSources(
      value, {purpose, config.columns, options.hub, config.text_rows},
      loaded.notes);
  ABSL_RETURN_IF_ERROR(At(loaded.key, sources.status()));
  loaded.sources = *std::move(sources);

  TokenizeOptions tokenize{.labelled = options.kind == RowKind::kLabelled,
                           .label_names = options.label_names,
                           .cutoff_len = config.cutoff_len,
                           .long_rows = ParseLongRows(config.long_rows).value(),
                           .threads = options.threads,
                           .show_progress = options.show_progress,
                           .questions = questions};
  if (options.kind != RowKind::kAsFirstRow) {
    tokenize.pairs = options.kind == RowKind::kPairs;
  }
  ABSL_ASSIGN_OR_RETURN(
      loaded.rows, Tokenize(loaded.sources, encoder, tokenize, loaded.notes));
  if (loaded.rows.store->rows() == 0) {
    std::string notes = loaded.notes.Text();
    notes.pop_back();
    return Refuse("%s: %s has no row with a target:\n%s", loaded.key,
                  loaded.sources[0].name, notes);
  }
  // `eval_dataset` may use the standard names, and so need no renaming.
  if (training) {
    ABSL_RETURN_IF_ERROR(CheckRenamesWereFound(loaded));
  }
  return loaded;
}

absl::StatusOr<Dataset> Mix(LoadedRows& loaded, const std::vector<bool>& held,
                            uint64_t seed, std::optional<int64_t> max_samples) {
  Uses uses;
  const std::vector<int64_t>& starts = loaded.rows.source_starts;
  for (int32_t i = 0; i < std::ssize(loaded.sources); ++i) {
    std::vector<int64_t> rows;
    for (int64_t row = starts[i]; row < starts[i + 1]; ++row) {
      if (!held[row]) rows.push_back(row);
    }
    ABSL_RETURN_IF_ERROR(SampleRows(loaded.sources[i], i, std::move(rows), seed,
                                    uses, loaded.notes));
  }
  if (uses.empty()) {
    return Refuse("%s: size and weight leave no row of %s.", loaded.key,
                  loaded.sources[0].name);
  }
  if (max_samples && *max_samples < std::ssize(uses)) {
    loaded.notes.Add("rows left out by max_samples", loaded.key,
                     std::ssize(uses) - *max_samples);
    KeepFirst(*max_samples, uses);
  }
  return Dataset(loaded.rows.store, std::move(uses));
}

Dataset HeldRows(const LoadedRows& loaded, const std::vector<bool>& held) {
  Uses uses;
  for (int64_t row = 0; row < std::ssize(held); ++row) {
    if (held[row]) uses.push_back({.stored = row});
  }
  return {loaded.rows.store, std::move(uses)};
}

std::string DescribeReading(const LoadedRows& loaded, int64_t cutoff_len) {
  std::vector<std::string> forms;
  forms.reserve(loaded.rows.forms.size());
  for (const auto& [form, rows] : loaded.rows.forms) {
    forms.push_back(absl::StrCat(form, " ", WithCommas(rows)));
  }
  return absl::StrCat(
      forms.empty()
          ? ""
          : absl::StrCat("  rows read, by form: ", absl::StrJoin(forms, ", "),
                         "\n"),
      loaded.notes.Text(), loaded.rows.loss.Describe(loaded.key, cutoff_len));
}

std::string FallbackNotice(const LoadedRows& loaded,
                           const tokenizer::ChatEncoder& encoder) {
  return loaded.rows.has_conversations ? encoder.FallbackNotice() : "";
}

}  // namespace temper::data
