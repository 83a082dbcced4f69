// The outcome of a comparison.

#ifndef TEMPER_REGRESSION_REPORT_H_
#define TEMPER_REGRESSION_REPORT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace temper::regression {

enum class Verdict : uint8_t { kPassed, kFailed, kNotJudged };

struct Finding {
  // A metric, or whatever else was checked.
  std::string subject;
  Verdict verdict = Verdict::kFailed;
  // Which check ran, and what it saw.
  std::string detail;
};

struct Report {
  std::vector<Finding> findings;
  // What to do about the failures, as whole lines.
  std::string advice;

  // Whether nothing failed.
  bool passed() const;

  // Returns a line for each finding, and the advice.
  std::string ToText() const;

  void Add(const Report& other);

  // Adds `other` as one finding if it passed, and else what failed in it.
  void AddSummary(std::string_view subject, const Report& other);
};

}  // namespace temper::regression

#endif  // TEMPER_REGRESSION_REPORT_H_
