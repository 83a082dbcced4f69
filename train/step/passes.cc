#include "train/step/passes.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/log/check.h"

namespace temper::train {
namespace {

void Append(const Batch& batch, Batch& pass) {
  CHECK(batch.inputs.empty() && pass.inputs.empty());
  const data::MicroBatch& from = batch.rows;
  data::MicroBatch& to = pass.rows;
  const int64_t first = std::ssize(to.tokens);
  pass.boundaries.push_back(first);
  to.tokens.insert(to.tokens.end(), from.tokens.begin(), from.tokens.end());
  to.labels.insert(to.labels.end(), from.labels.begin(), from.labels.end());
  for (data::Document document : from.documents) {
    document.begin += first;
    document.end += first;
    to.documents.push_back(std::move(document));
  }
}

}  // namespace

absl::StatusOr<std::vector<Batch>> JoinMicroBatches(std::vector<Batch> batches,
                                                    int64_t max_tokens,
                                                    distributed::Group& data) {
  if (max_tokens == 0 || batches.size() < 2) return batches;
  const size_t ranks = data.size();
  // [batches, ranks].
  std::vector<int64_t> tokens(batches.size() * ranks);
  for (size_t i = 0; i < batches.size(); ++i) {
    tokens[i * ranks + data.rank()] = std::ssize(batches[i].rows.tokens);
  }
  ABSL_RETURN_IF_ERROR(data.Sum(absl::MakeSpan(tokens)));

  std::vector<Batch> passes;
  // Each rank's tokens in the last pass.
  std::vector<int64_t> filled(ranks);
  for (size_t i = 0; i < batches.size(); ++i) {
    const auto added = absl::MakeConstSpan(tokens).subspan(i * ranks, ranks);
    std::ranges::transform(filled, added, filled.begin(), std::plus());
    if (i > 0 && std::ranges::max(filled) <= max_tokens) {
      Append(batches[i], passes.back());
    } else {
      passes.push_back(std::move(batches[i]));
      filled.assign(added.begin(), added.end());
    }
  }
  return passes;
}

}  // namespace temper::train
