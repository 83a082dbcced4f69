#include "inference/scorers/reward_model.h"

#include <cmath>
#include <utility>

#include "inference/scoring.h"
#include "io/environment.h"

namespace temper::inference {
namespace {

class RewardModel final : public Scorer {
 public:
  RewardModel(ServedModel served, TextModel text)
      : served_(std::move(served)), text_(std::move(text)) {}

  absl::Status Start() override { return served_.LoadWhole(); }

  absl::StatusOr<Score> Rate(const Answer& answer) override {
    data::Prompt whole = answer.question->prompt;
    if (auto* chat = std::get_if<tokenizer::Conversation>(&whole.input)) {
      chat->messages.push_back({"assistant", std::string(answer.text)});
    } else if (auto* raw = std::get_if<data::RawPrompt>(&whole.input)) {
      raw->text += answer.text;
    } else {
      return Refuse("a reward model needs the prompt's text, and this is ids.");
    }
    ABSL_ASSIGN_OR_RETURN(const double score, Reward(whole, text_, served_));
    if (std::isfinite(score)) return score;
    return absl::AbortedError("the score is not finite. Check the weights.");
  }

 private:
  const ServedModel served_;
  const TextModel text_;
};

}  // namespace

Config ConfigOfOtherModel(const Config& config, const std::string& model) {
  Config other;
  other.model.model = io::ExpandHome(model);
  other.compute = config.compute;
  other.chat.template_date = config.chat.template_date;
  return other;
}

RewardModelOpener RewardModelsOn(const runtime::Rank& rank,
                                 const Config& config) {
  return [&rank, config](const std::string& model) -> ScorerOr {
    const Config own = ConfigOfOtherModel(config, model);
    ABSL_ASSIGN_OR_RETURN(ServedModel served, ServedModel::Open(rank, own));
    const checkpoint::WeightChoice& choice = served.choice;
    if (!choice.base.scores() || !choice.base.labels.empty()) {
      return Refuse("%s is not a reward model. `temper rm` trains one.", model);
    }
    ABSL_ASSIGN_OR_RETURN(
        TextModel text, TextModel::Load(choice.tokenizer_folder,
                                        choice.base.snapshot.folder, own.chat));
    return std::make_unique<RewardModel>(std::move(served), std::move(text));
  };
}

}  // namespace temper::inference
