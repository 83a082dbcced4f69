// What gives an answer a number, for evaluation and for rewards.

#ifndef TEMPER_INFERENCE_SCORERS_SCORER_H_
#define TEMPER_INFERENCE_SCORERS_SCORER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "base/status.h"
#include "data/question.h"
#include "registry/fields.h"

namespace temper::inference {

struct Answer {
  const data::Question* question = nullptr;
  // The question's reference, or the text of the scorer's `column`.
  std::optional<std::string> reference;
  std::string_view text;
  // With the stop token, if one came.
  absl::Span<const int32_t> tokens;
};

// Nothing means that the scorer does not apply to this answer.
using Score = std::optional<double>;

class Scorer {
 public:
  virtual ~Scorer() = default;

  // Called once before any Rate, and only in the process that rates.
  virtual absl::Status Start() { return absl::OkStatus(); }

  // A score is finite.
  virtual absl::StatusOr<Score> Rate(const Answer& answer) = 0;

  // Whether it gives nothing for an answer without a reference.
  virtual bool needs_reference() const { return false; }
};

// The keys that every scorer has.
struct ScorerParams {
  std::optional<std::string> label;
  std::optional<std::string> column;
  double weight = 1;

  void Declare(registry::Fields& f);
};

// Opens the reward model of a name or a folder.
using RewardModelOpener =
    std::function<absl::StatusOr<std::unique_ptr<Scorer>>(const std::string&)>;

using ScorerOr = absl::StatusOr<std::unique_ptr<Scorer>>;

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_SCORER_H_
