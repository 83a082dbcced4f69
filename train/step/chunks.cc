#include "train/step/chunks.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "kernels/cpu/options.h"

namespace temper::train {
namespace {

// Lists a parameter once for each time that a pass uses it.
std::vector<const models::Parameter*> UsesOf(const models::Model& model) {
  std::vector<const models::Parameter*> uses;
  for (const auto& stage : model.stages) {
    std::ranges::copy(stage->parameters(), std::back_inserter(uses));
  }
  // The head runs once for each output.
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    std::ranges::copy(model.head->parameters(), std::back_inserter(uses));
  }
  return uses;
}

}  // namespace

std::vector<data::MicroBatch> SplitIntoChunks(const data::MicroBatch& batch,
                                              bool pairs) {
  std::vector<data::MicroBatch> chunks(1);
  for (data::Document document : batch.documents) {
    if (std::ssize(chunks.back().tokens) >= kChunkTokens &&
        (!pairs || chunks.back().documents.size() % 2 == 0)) {
      chunks.emplace_back();
    }
    data::MicroBatch& chunk = chunks.back();
    const int64_t begin = std::ssize(chunk.tokens);
    chunk.tokens.insert(chunk.tokens.end(),
                        batch.tokens.begin() + document.begin,
                        batch.tokens.begin() + document.end);
    chunk.labels.insert(chunk.labels.end(),
                        batch.labels.begin() + document.begin,
                        batch.labels.begin() + document.end);
    document.begin = begin;
    document.end = std::ssize(chunk.tokens);
    chunk.documents.push_back(document);
  }
  return chunks;
}

bool TrainsLittle(const models::Model& model) {
  const std::vector<const models::Parameter*> uses = UsesOf(model);
  int64_t trained = 0;
  int64_t frozen = 0;
  for (const models::Parameter* parameter :
       std::set(uses.begin(), uses.end())) {
    (parameter->trainable ? trained : frozen) += parameter->spec.elements();
  }
  return trained <= frozen / 4;
}

bool RunsInChunks(const models::Model& model, const ChunkingSetup& setup) {
  if (setup.on_gpu || !setup.whole_weights || setup.context_ranks > 1) {
    return false;
  }
  // A chunk would leave each expert too few tokens, and the balancing loss
  // depends on the whole micro-batch.
  if (model.num_experts > 0) return false;
  if (std::ranges::any_of(model.stages, &models::Stage::over_audio)) {
    return false;
  }
  std::set<const models::Parameter*> seen;
  for (const models::Parameter* parameter : UsesOf(model)) {
    const std::vector<int64_t>& shape = parameter->spec.shape;
    // Chunking would reorder the gradient sum of a shared parameter, and in
    // bf16 that of a wide matrix, whose kernel sums tokens in groups.
    const bool grouped = setup.bf16 && !parameter->fp32_gradient &&
                         shape.size() > 1 &&
                         std::min(shape[0], shape[1]) > kernels::kThin;
    if (parameter->trainable && (!seen.insert(parameter).second || grouped)) {
      return false;
    }
  }
  // All gradients stay allocated from the first chunk to the last.
  return TrainsLittle(model);
}

std::vector<int64_t> DocumentLengths(const data::MicroBatch& rows) {
  std::vector<int64_t> lengths;
  lengths.reserve(rows.documents.size());
  for (const data::Document& document : rows.documents) {
    lengths.push_back(document.end - document.begin);
  }
  return lengths;
}

}  // namespace temper::train
