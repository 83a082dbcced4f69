#include "inference/scorers/scorers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "inference/scorers/command_scorer.h"
#include "inference/scorers/text_scorers.h"

namespace temper::inference {
namespace {

using registry::Value;

struct ModelParams {
  ScorerParams common;
  std::string model;

  void Declare(registry::Fields& f) {
    f.Add("model", &model, "A reward model's folder, or its name on the hub.")
        .Required();
    common.Declare(f);
  }
};

ScorerOr MakeModel(const ModelParams& params, const RewardModelOpener& open) {
  return open(params.model);
}

std::optional<std::string> ReferenceOf(const data::Question& question,
                                       const ScorerParams& params) {
  return params.column ? question.Cell(*params.column) : question.reference;
}

// A name is a key beside the other metrics, in JSON that is written by hand.
absl::Status CheckLabel(const std::string& label) {
  constexpr std::string_view kTaken[] = {
      "accuracy", "entropy", "intervals", "kl",      "loss",  "reward",
      "rows",     "scored",  "step",      "targets", "tokens"};
  if (!label.empty() && std::ranges::count(kTaken, label) == 0 &&
      std::ranges::all_of(
          label, [](char c) { return absl::ascii_isalnum(c) || c == '_'; })) {
    return absl::OkStatus();
  }
  return Refuse(
      "label: expected letters, digits and _, and no name of another metric, "
      "but found '%s'.",
      label);
}

}  // namespace

void ScorerParams::Declare(registry::Fields& f) {
  f.Add("column", &column,
        "The column that holds the reference. By default it is the row's last "
        "assistant turn.");
  f.Add("label", &label, "The name under which the score is reported.");
  f.Add("weight", &weight, "In `rewards`: what the score is multiplied by.");
}

const ScorerFamily& Scorers() {
  static const auto* const kFamily = new ScorerFamily(
      {.name = "scorer", .key = "eval_metrics or rewards"},
      {
          {"exact_match",
           "1 if the answer equals the reference, after trimming.",
           &MakeExactMatch},
          {"number",
           "1 if the last number, or the one in `\\boxed{}`, equals the "
           "reference's.",
           &MakeNumber},
          {"regex", "1 if a pattern is found in the answer.", &MakeRegex},
          {"json",
           "1 if the answer is JSON. With a JSON reference, the share of its "
           "fields that match.",
           &MakeJson},
          {"length", "1 if the answer is within a length, and less beyond it.",
           &MakeLength},
          {"model", "A reward model's score.", &MakeModel},
          {"command", "The score that your own program prints.", &MakeCommand},
      });
  return *kFamily;
}

absl::StatusOr<ScorerList> ScorerList::Open(std::string_view key,
                                            absl::Span<const Value> configs,
                                            const RewardModelOpener& open) {
  constexpr size_t kMost = 16;
  if (configs.size() > kMost) {
    return Refuse("%s: expected at most %d scorers, but found %d.", key, kMost,
                  configs.size());
  }
  ScorerList list;
  list.key_ = key;
  const auto add = [&](const Value& config) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const Value resolved, Scorers().Resolve(config));
    Value common = Value::Mapping();
    for (const char* name : {"column", "label", "weight"}) {
      common.Set(name, *resolved.Find(name));
    }
    Entry& entry = list.entries_.emplace_back();
    ABSL_ASSIGN_OR_RETURN(entry.params,
                          registry::Parse<ScorerParams>(common, key));
    const std::string stem =
        entry.params.label.value_or(resolved.Find("name")->text());
    ABSL_RETURN_IF_ERROR(CheckLabel(stem));
    std::string name = stem;
    for (int i = 2; std::ranges::count(list.names_, name) > 0; ++i) {
      name = absl::StrCat(stem, "_", i);
    }
    list.names_.push_back(std::move(name));
    ABSL_ASSIGN_OR_RETURN(entry.scorer, Scorers().Create(config, open));
    return absl::OkStatus();
  };
  for (const Value& config : configs)
    ABSL_RETURN_IF_ERROR(At(key, add(config)));
  return list;
}

absl::Status ScorerList::Check(
    absl::Span<const data::Question> questions) const {
  for (size_t i = 0; i < entries_.size(); ++i) {
    const ScorerParams& params = entries_[i].params;
    const auto has_one = [&](const data::Question& question) {
      return ReferenceOf(question, params).has_value();
    };
    if (std::ranges::any_of(questions, has_one)) continue;
    if (params.column) {
      return Refuse("%s: no row has the column '%s'.", Title(i),
                    *params.column);
    }
    if (entries_[i].scorer->needs_reference()) {
      return Refuse(
          "%s: no row has an assistant turn to compare with. Name the column "
          "that holds the reference, as in {name: exact_match, column: "
          "solution}.",
          Title(i));
    }
  }
  return absl::OkStatus();
}

Score ScorerList::Reward(absl::Span<const Score> scores) const {
  Score reward;
  for (size_t i = 0; i < scores.size(); ++i) {
    if (const Score score = scores[i])
      reward = reward.value_or(0) + entries_[i].params.weight * *score;
  }
  return reward;
}

absl::Status ScorerList::Start() {
  for (size_t i = 0; i < entries_.size(); ++i) {
    ABSL_RETURN_IF_ERROR(At(Title(i), entries_[i].scorer->Start()));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Score>> ScorerList::Rate(
    const data::Question& question, const Completion& answer) {
  std::vector<Score> scores;
  for (const auto& [params, scorer] : entries_) {
    const absl::StatusOr<Score> score = scorer->Rate(
        {&question, ReferenceOf(question, params), answer.text, answer.tokens});
    ABSL_RETURN_IF_ERROR(
        At(absl::StrCat(Title(scores.size()), ", at ", question.prompt.where),
           score.status()));
    scores.push_back(*score);
  }
  return scores;
}

}  // namespace temper::inference
