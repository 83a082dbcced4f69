// The scorers that only read the text of an answer and of its reference.

#ifndef TEMPER_INFERENCE_SCORERS_TEXT_SCORERS_H_
#define TEMPER_INFERENCE_SCORERS_TEXT_SCORERS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "inference/scorers/scorer.h"

namespace temper::inference {

struct ExactMatchParams {
  ScorerParams common;
  std::optional<std::string> pattern;
  bool ignore_case = false;

  void Declare(registry::Fields& f);
};

struct RegexParams {
  ScorerParams common;
  std::string pattern;

  void Declare(registry::Fields& f);
};

struct LengthParams {
  ScorerParams common;
  int64_t max_length = 0;
  std::optional<int64_t> falloff;

  void Declare(registry::Fields& f);
};

ScorerOr MakeExactMatch(const ExactMatchParams& params,
                        const RewardModelOpener&);
ScorerOr MakeNumber(const ScorerParams& params, const RewardModelOpener&);
ScorerOr MakeRegex(const RegexParams& params, const RewardModelOpener&);
ScorerOr MakeJson(const ScorerParams& params, const RewardModelOpener&);
ScorerOr MakeLength(const LengthParams& params, const RewardModelOpener&);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_TEXT_SCORERS_H_
