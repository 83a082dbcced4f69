#include "regression/checks.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace temper::regression {
namespace {

using registry::Value;

Checks Table(bool inference) {
  if (inference) {
    return {
        {kGeneratedTokens, Rule::kTokens, 0},
        {kLogprobs, Rule::kLogprobs, kLogprobsTolerance},
        {kGeneratedText, Rule::kText, 0},
        {kRoutingIndices, Rule::kRouting, 0},
        {"throughput", Rule::kThroughput, 0.1},
        {"mem-max-allocated-bytes", Rule::kMedianMemory, 0.05},
    };
  }
  return {
      {"lm loss", Rule::kCurve, 0.05},
      {"mtp_1 loss", Rule::kCurve, 0.05},
      {"loss", Rule::kCurve, 0.05},
      {"total loss", Rule::kCurve, 0.05},
      {"eval loss", Rule::kCurve, 0.05},
      {"load_balancing_loss", Rule::kCurve, 0.05},
      {"grad-norm", Rule::kCurve, 0.05},
      {"reward", Rule::kCurve, 0.05},
      {kGeneratedTokens, Rule::kCurve, 0.05},
      {kLogprobs, Rule::kCurve, 0.05},
      {"num-zeros", Rule::kCount, 0.05},
      {"mem-allocated-bytes", Rule::kMemory, 0.05},
      {"mem-max-allocated-bytes", Rule::kMemory, 0.05},
      {kIterationTime, Rule::kTime, 0.05},
      {kWeightsChecksum, Rule::kChecksum, 0},
  };
}

// Every depth of multi-token prediction shares the first one's row.
std::string_view RowName(std::string_view metric) {
  std::string_view middle = metric;
  int depth = 0;
  const bool mtp = absl::ConsumePrefix(&middle, "mtp_") &&
                   absl::ConsumeSuffix(&middle, " loss") &&
                   absl::SimpleAtoi(middle, &depth) && depth > 0;
  return mtp ? "mtp_1 loss" : metric;
}

absl::StatusOr<Check> LookUp(const Checks& table, const std::string& metric,
                             const Value& where, std::string_view key) {
  if (const Check* row = FindCheck(table, RowName(metric))) {
    return Check{metric, row->rule, row->tolerance};
  }
  std::vector<std::string> names;
  for (const Check& row : table) names.push_back(row.metric);
  return where.Refusal(
      key, absl::StrCat("there is no check for '", metric, "'.",
                        DidYouMean(metric, names),
                        " The metrics are: ", absl::StrJoin(names, ", "), "."));
}

absl::StatusOr<Checks> ReadMetrics(const Value& metrics, const Checks& table) {
  if (!metrics.is_list() || metrics.items().empty()) {
    return metrics.Expected("METRICS", "a list of at least one metric");
  }
  Checks checks;
  for (const Value& item : metrics.items()) {
    ABSL_ASSIGN_OR_RETURN(const std::string name, item.AsText("METRICS"));
    ABSL_ASSIGN_OR_RETURN(Check check, LookUp(table, name, item, "METRICS"));
    if (FindCheck(checks, name) == nullptr) checks.push_back(std::move(check));
  }
  return checks;
}

// `given` is a number, or that number under `rtol`; for logprobs, `atol`.
absl::Status Tighten(const Value& given, Check& check) {
  const std::string key = absl::StrCat("TOLERANCES: ", check.metric);
  const Value* named =
      given.Find(check.rule == Rule::kLogprobs ? "atol" : "rtol");
  const Value& number =
      named != nullptr && given.entries().size() == 1 ? *named : given;
  ABSL_ASSIGN_OR_RETURN(const double tolerance, number.AsDouble(key));
  if (std::isnan(tolerance) || tolerance < 0 || tolerance > check.tolerance) {
    return number.Expected(
        key, absl::StrCat("0 to ", check.tolerance,
                          ", as a tolerance can only be tightened"));
  }
  check.tolerance = tolerance;
  return absl::OkStatus();
}

absl::Status ReadTolerances(const Value& tolerances, Checks& checks) {
  if (!tolerances.is_mapping()) {
    return tolerances.Expected("TOLERANCES", "a mapping of metrics to numbers");
  }
  for (const auto& [name, given] : tolerances.entries()) {
    const auto check = std::ranges::find(checks, name, &Check::metric);
    if (check == checks.end()) {
      return given.Refusal(
          "TOLERANCES",
          absl::StrCat("'", name, "' is not checked. Add it to METRICS."));
    }
    ABSL_RETURN_IF_ERROR(Tighten(given, *check));
  }
  return absl::OkStatus();
}

Value DefaultMetrics(const Results& golden) {
  if (golden.inference) {
    return Value::List({Value::Text(kGeneratedTokens), Value::Text(kLogprobs)});
  }
  const bool only_loss =
      golden.metrics.contains("loss") && !golden.metrics.contains("lm loss");
  return Value::List(
      {Value::Text(only_loss ? "loss" : "lm loss"), Value::Text("num-zeros")});
}

const Value* FindSet(const Value& config, std::string_view key) {
  const Value* value = config.Find(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

// Megatron's configs have many other keys, so only near misses are refused.
absl::Status RefuseMisspeltKeys(const Value& config) {
  const std::vector<std::string> keys = {"METRICS", "TOLERANCES",
                                         "PER_PLATFORM"};
  for (const auto& [key, value] : config.entries()) {
    const std::string hint = DidYouMean(key, keys);
    if (!hint.empty() && std::ranges::find(keys, key) == keys.end()) {
      return value.Refusal(key, "unknown key." + hint);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Checks> ReadChecks(const Value& config, bool inference) {
  return ReadChecksFor(config, {.inference = inference});
}

absl::StatusOr<Checks> ReadChecksFor(const Value& config,
                                     const Results& golden) {
  if (!config.is_null() && !config.is_mapping()) {
    return config.Expected("", "a mapping with keys such as METRICS");
  }
  ABSL_RETURN_IF_ERROR(RefuseMisspeltKeys(config));
  const Value* metrics = FindSet(config, "METRICS");
  ABSL_ASSIGN_OR_RETURN(
      Checks checks,
      ReadMetrics(metrics != nullptr ? *metrics : DefaultMetrics(golden),
                  Table(golden.inference)));
  if (const Value* tolerances = FindSet(config, "TOLERANCES")) {
    ABSL_RETURN_IF_ERROR(ReadTolerances(*tolerances, checks));
  }
  bool per_platform = false;
  if (const Value* flag = FindSet(config, "PER_PLATFORM")) {
    ABSL_ASSIGN_OR_RETURN(per_platform, flag->AsBool("PER_PLATFORM"));
  }
  for (Check& check : checks) {
    check.per_platform = per_platform || check.rule == Rule::kTime;
  }
  return checks;
}

const Check* FindCheck(const Checks& checks, std::string_view metric) {
  const auto check = std::ranges::find(checks, metric, &Check::metric);
  return check == checks.end() ? nullptr : &*check;
}

}  // namespace temper::regression
