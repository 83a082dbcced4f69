// Shares a step's micro-batches among ranks, in rounds. Ranks wait for each
// other at every layer of a round, so a round takes as long as its most loaded
// rank.

#ifndef TEMPER_TRAIN_STEP_ROUNDS_H_
#define TEMPER_TRAIN_STEP_ROUNDS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace temper::train {

// The most micro-batches that one rank runs in a round.
inline constexpr int64_t kMostInRound = 8;

// Splits micro-batches of the sizes `tokens` into rounds of consecutive ones,
// and returns the rank of each, round by round. Every rank gets at least one in
// a round, so the count must be a multiple of `ranks`. A rank that gets several
// has at most `max_tokens` in all.
std::vector<std::vector<int>> PlanRounds(absl::Span<const int64_t> tokens,
                                         int ranks, int64_t max_tokens);

}  // namespace temper::train

#endif  // TEMPER_TRAIN_STEP_ROUNDS_H_
