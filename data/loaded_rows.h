// The steps of loading that data/load.h and data/load_questions.h share.

#ifndef TEMPER_DATA_LOADED_ROWS_H_
#define TEMPER_DATA_LOADED_ROWS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/load.h"
#include "data/tokenize.h"

namespace temper::data {

// Everything that was read for `train_dataset` or for `eval_dataset`.
struct LoadedRows {
  std::string key;
  std::vector<Source> sources;
  Tokenized rows;
  Notes notes;
};

std::optional<LongRows> ParseLongRows(std::string_view name);

absl::StatusOr<LoadedRows> LoadRows(Purpose purpose, const DataConfig& config,
                                    const tokenizer::ChatEncoder& encoder,
                                    const LoadOptions& options,
                                    Questions questions = Questions::kNone);

// Applies each source's `size` and `weight` to its rows that are not held out,
// and then `max_samples` to all.
absl::StatusOr<Dataset> Mix(LoadedRows& loaded, const std::vector<bool>& held,
                            uint64_t seed,
                            std::optional<int64_t> max_samples = std::nullopt);

Dataset HeldRows(const LoadedRows& loaded, const std::vector<bool>& held);

// Returns the lines on how the rows were read, and on what was left of them.
std::string DescribeReading(const LoadedRows& loaded, int64_t cutoff_len);

// Returns the encoder's notice if it concerns these rows.
std::string FallbackNotice(const LoadedRows& loaded,
                           const tokenizer::ChatEncoder& encoder);

}  // namespace temper::data

#endif  // TEMPER_DATA_LOADED_ROWS_H_
