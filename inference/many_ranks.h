// Generates and scores on all the ranks of a job. Every function is collective.

#ifndef TEMPER_INFERENCE_MANY_RANKS_H_
#define TEMPER_INFERENCE_MANY_RANKS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "data/question.h"
#include "inference/engine.h"
#include "inference/scorers/scorers.h"
#include "runtime/rank.h"

namespace temper::inference {

// Every rank passes the same requests, and gets all the completions. Each run
// of `group` requests goes to one rank's engine. Returns Cancelled if any rank
// has been asked to stop.
absl::StatusOr<std::vector<Completion>> GenerateOnAllRanks(
    const runtime::Rank& rank, Engine& engine, std::vector<Request> requests,
    int64_t group);

// Starts the scorers on the leader, which alone rates.
absl::Status StartScorers(const runtime::Rank& rank, ScorerList& scorers);

// Returns each answer's scores on every rank.
absl::StatusOr<std::vector<std::vector<Score>>> RateOnLeader(
    const runtime::Rank& rank, ScorerList& scorers,
    absl::Span<const data::Question* const> questions,
    absl::Span<const Completion> answers);

// A completion's tokens, log-probabilities and text, exactly.
io::Json ToJson(const Completion& completion);
absl::StatusOr<Completion> CompletionOf(const io::Json& json);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_MANY_RANKS_H_
