// Splits a micro-batch into chunks of whole rows, to save activation memory.

#ifndef TEMPER_TRAIN_STEP_CHUNKS_H_
#define TEMPER_TRAIN_STEP_CHUNKS_H_

#include <cstdint>
#include <vector>

#include "data/micro_batch.h"
#include "models/stage.h"

namespace temper::train {

// Enough tokens for a matmul to run at full speed.
inline constexpr int64_t kChunkTokens = 384;

// Each chunk ends at the first row boundary at or after kChunkTokens tokens.
// With `pairs`, the two documents of a pair stay together. An empty batch gives
// one empty chunk.
std::vector<data::MicroBatch> SplitIntoChunks(const data::MicroBatch& batch,
                                              bool pairs);

// Whether the trained parameters are few beside the frozen ones, so that
// holding their gradients for longer costs little memory.
bool TrainsLittle(const models::Model& model);

// How a rank runs its micro-batches.
struct ChunkingSetup {
  bool on_gpu = false;
  bool bf16 = false;
  bool whole_weights = false;
  int context_ranks = 1;
};

// Returns whether the engine splits micro-batches. It does so only where that
// saves memory and gives bit-identical results.
bool RunsInChunks(const models::Model& model, const ChunkingSetup& setup);

std::vector<int64_t> DocumentLengths(const data::MicroBatch& rows);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_CHUNKS_H_
