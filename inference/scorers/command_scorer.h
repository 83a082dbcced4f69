// The scorer that asks the user's own program. docs/evaluation.md has its
// protocol.

#ifndef TEMPER_INFERENCE_SCORERS_COMMAND_SCORER_H_
#define TEMPER_INFERENCE_SCORERS_COMMAND_SCORER_H_

#include <string>
#include <vector>

#include "inference/scorers/scorer.h"

namespace temper::inference {

struct CommandParams {
  ScorerParams common;
  std::vector<std::string> command;
  double timeout = 60;

  void Declare(registry::Fields& f);
  absl::Status Validate() const;
};

ScorerOr MakeCommand(const CommandParams& params, const RewardModelOpener&);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_COMMAND_SCORER_H_
