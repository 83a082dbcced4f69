#include "inference/scorers/command_scorer.h"

#include <utility>

#include "base/text.h"
#include "inference/scorers/line_process.h"
#include "io/json.h"

namespace temper::inference {
namespace {

using io::Json;

class CommandScorer final : public Scorer {
 public:
  explicit CommandScorer(CommandParams params) : params_(std::move(params)) {}

  absl::Status Start() override {
    ABSL_ASSIGN_OR_RETURN(process_, LineProcess::Start(params_.command));
    return absl::OkStatus();
  }

  absl::StatusOr<Score> Rate(const Answer& answer) override {
    const data::Question& question = *answer.question;
    const Json request = {
        {"id", question.Id()},
        {"prompt", question.PromptAsJson()},
        {"answer", answer.text},
        {"answer_tokens", answer.tokens},
        {"reference", answer.reference ? Json(*answer.reference) : Json()},
        {"row", question.columns}};
    ABSL_ASSIGN_OR_RETURN(
        const std::string line,
        process_->Ask(io::DumpJson(request), absl::Seconds(params_.timeout)));
    const Json reply = io::ParseJson(line, "").value_or("");
    const Json& score = reply.contains("score") ? reply.at("score") : reply;
    if (score.is_null()) return std::nullopt;
    if (score.is_boolean()) return score.get<bool>() ? 1 : 0;
    // Sums of larger scores could overflow.
    if (score.is_number() && std::abs(score.get<double>()) < 1e30) {
      return score.get<double>();
    }
    return absl::AbortedError(absl::StrFormat(
        "the program must print a finite number or null, but printed '%s'. "
        "Anything else belongs on standard error.",
        Shortened(line, 200)));
  }

 private:
  const CommandParams params_;
  std::unique_ptr<LineProcess> process_;
};

}  // namespace

void CommandParams::Declare(registry::Fields& f) {
  f.Add("command", &command,
        "The program and its arguments. No shell reads them.")
      .Required()
      .Alias("argv");
  f.Add("timeout", &timeout,
        "The most seconds that it may take for one answer.")
      .Above(0)
      .AtMost(86400);
  common.Declare(f);
}

absl::Status CommandParams::Validate() const {
  return command.empty() ? Refuse("command is empty. Name a program.")
                         : absl::OkStatus();
}

ScorerOr MakeCommand(const CommandParams& params,
                     const RewardModelOpener& /*open*/) {
  return std::make_unique<CommandScorer>(params);
}

}  // namespace temper::inference
