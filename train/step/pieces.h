// Cuts a micro-batch between rows.

#ifndef TEMPER_TRAIN_STEP_PIECES_H_
#define TEMPER_TRAIN_STEP_PIECES_H_

#include <cstdint>
#include <vector>

#include "data/micro_batch.h"
#include "models/stage.h"

namespace temper::train {

// Each piece packs all weights anew, but larger ones measured no faster.
inline constexpr int64_t kPieceTokens = 768;

// Returns runs of rows with at most kPieceTokens each, or of one longer row.
// If `pairs`, a row is two documents. An empty batch gives one empty run.
std::vector<data::MicroBatch> CutIntoPieces(const data::MicroBatch& batch,
                                            bool pairs);

// Returns whether a cut would change bits in bf16, where the gradient of a
// matrix that is not thin takes its tokens in groups.
bool CutsChangeBf16Sums(const models::Model& model);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_PIECES_H_
