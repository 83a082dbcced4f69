#include "inference/scorers/text_scorers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "inference/scorers/final_number.h"
#include "inference/scorers/pattern.h"
#include "io/json.h"

namespace temper::inference {
namespace {

using RateFunction = std::function<absl::StatusOr<Score>(const Answer&)>;

class FunctionScorer final : public Scorer {
 public:
  FunctionScorer(bool needs_reference, RateFunction rate)
      : needs_reference_(needs_reference), rate_(std::move(rate)) {}

  absl::StatusOr<Score> Rate(const Answer& answer) override {
    if (needs_reference_ && !answer.reference) return std::nullopt;
    return rate_(answer);
  }
  bool needs_reference() const override { return needs_reference_; }

 private:
  const bool needs_reference_;
  const RateFunction rate_;
};

ScorerOr OfAnswer(RateFunction rate) {
  return std::make_unique<FunctionScorer>(false, std::move(rate));
}
ScorerOr AgainstReference(RateFunction rate) {
  return std::make_unique<FunctionScorer>(true, std::move(rate));
}

Score Verdict(bool right) { return right ? 1 : 0; }

// Unlike io::Json, this type ignores the order of an object's keys.
std::optional<nlohmann::json> Parsed(std::string_view text) {
  const absl::StatusOr<io::Json> value = io::ParseJson(text, "");
  if (!value.ok()) return std::nullopt;
  return nlohmann::json(*value);
}

}  // namespace

void ExactMatchParams::Declare(registry::Fields& f) {
  f.Add("pattern", &pattern,
        "A regular expression whose first group, or else whole match, is what "
        "is compared. A reference in which it is not found is taken whole.");
  f.Add("ignore_case", &ignore_case, "Takes A to Z for a to z.");
  common.Declare(f);
}

void RegexParams::Declare(registry::Fields& f) {
  f.Add("pattern", &pattern, "A regular expression, as in Perl or Python.")
      .Required();
  common.Declare(f);
}

void LengthParams::Declare(registry::Fields& f) {
  f.Add("max_length", &max_length,
        "The most tokens that score 1, with the stop token.")
      .Required()
      .AtLeast(1);
  f.Add("falloff", &falloff,
        "Over how many further tokens the score falls to 0. By default "
        "`max_length`.")
      .AtLeast(1);
  common.Declare(f);
}

ScorerOr MakeExactMatch(const ExactMatchParams& params,
                        const RewardModelOpener& /*open*/) {
  ABSL_ASSIGN_OR_RETURN(const Pattern pattern,
                        Pattern::Compile(params.pattern.value_or("(?s).*")));
  return AgainstReference([pattern, ignore_case = params.ignore_case](
                              const Answer& answer) -> absl::StatusOr<Score> {
    const std::string& reference = answer.reference.value();
    ABSL_ASSIGN_OR_RETURN(const auto given, pattern.Find(answer.text));
    ABSL_ASSIGN_OR_RETURN(const auto wanted, pattern.Find(reference));
    if (!given) return 0;
    const std::string_view a = absl::StripAsciiWhitespace(*given);
    const std::string_view b =
        absl::StripAsciiWhitespace(wanted.value_or(reference));
    return Verdict(ignore_case ? absl::EqualsIgnoreCase(a, b) : a == b);
  });
}

ScorerOr MakeNumber(const ScorerParams& /*params*/,
                    const RewardModelOpener& /*open*/) {
  return AgainstReference([](const Answer& answer) -> Score {
    const std::optional<double> wanted = FinalNumber(answer.reference.value());
    if (!wanted) return std::nullopt;
    const std::optional<double> given = FinalNumber(answer.text);
    // The margin is only for the rounding of a fraction.
    return Verdict(given &&
                   std::abs(*given - *wanted) <= 1e-15 * std::abs(*wanted));
  });
}

ScorerOr MakeRegex(const RegexParams& params,
                   const RewardModelOpener& /*open*/) {
  ABSL_ASSIGN_OR_RETURN(const Pattern pattern,
                        Pattern::Compile(params.pattern));
  return OfAnswer([pattern](const Answer& answer) -> absl::StatusOr<Score> {
    ABSL_ASSIGN_OR_RETURN(const auto found, pattern.Find(answer.text));
    return Verdict(found.has_value());
  });
}

ScorerOr MakeJson(const ScorerParams& /*params*/,
                  const RewardModelOpener& /*open*/) {
  return OfAnswer([](const Answer& answer) -> Score {
    const auto given = Parsed(answer.text);
    const auto wanted = Parsed(answer.reference.value_or(""));
    if (!given || !wanted) return Verdict(given.has_value());
    if (!wanted->is_object() || wanted->empty())
      return Verdict(*given == *wanted);
    double matches = 0;
    for (const auto& [key, value] : wanted->items()) {
      matches += given->contains(key) && given->at(key) == value ? 1 : 0;
    }
    return matches / static_cast<double>(wanted->size());
  });
}

ScorerOr MakeLength(const LengthParams& params,
                    const RewardModelOpener& /*open*/) {
  return OfAnswer([params](const Answer& answer) -> Score {
    const auto excess =
        static_cast<double>(std::ssize(answer.tokens) - params.max_length);
    const auto falloff =
        static_cast<double>(params.falloff.value_or(params.max_length));
    return std::clamp(1 - excess / falloff, 0.0, 1.0);
  });
}

}  // namespace temper::inference
