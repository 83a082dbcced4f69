// Cuts a micro-batch between rows.

#ifndef TEMPER_TRAIN_STEP_PIECES_H_
#define TEMPER_TRAIN_STEP_PIECES_H_

#include <cstdint>
#include <vector>

#include "data/micro_batch.h"
#include "models/stage.h"

namespace temper::train {

// Enough rows for a product to run at full speed.
inline constexpr int64_t kPieceTokens = 384;

// Returns runs of rows that each end once they have kPieceTokens. The two
// sides of a pair stay together, so every run but the last has an even number
// of documents if `pairs`. An empty batch gives one empty run.
std::vector<data::MicroBatch> CutIntoPieces(const data::MicroBatch& batch,
                                            bool pairs);

// Returns whether a cut would change bits in bf16, where the gradient of a
// matrix that is not thin takes its tokens in groups.
bool CutsChangeBf16Sums(const models::Model& model);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_PIECES_H_
