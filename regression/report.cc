#include "regression/report.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace temper::regression {

bool Report::passed() const {
  return std::ranges::count(findings, Verdict::kFailed, &Finding::verdict) == 0;
}

void Report::Add(const Report& other) {
  findings.insert(findings.end(), other.findings.begin(), other.findings.end());
}

std::string Report::ToText() const {
  std::string text;
  for (const auto& [subject, verdict, detail] : findings) {
    absl::StrAppend(&text,
                    verdict == Verdict::kPassed   ? "  ok    "
                    : verdict == Verdict::kFailed ? "  FAIL  "
                                                  : "  --    ",
                    subject, ": ", detail, "\n");
  }
  return text + advice;
}

void Report::AddSummary(std::string_view subject, const Report& other) {
  std::vector<std::string_view> met;
  for (const Finding& finding : other.findings) {
    if (finding.verdict == Verdict::kPassed) met.push_back(finding.subject);
    if (finding.verdict != Verdict::kFailed) continue;
    findings.push_back({absl::StrCat(subject, ": ", finding.subject),
                        Verdict::kFailed, finding.detail});
  }
  if (!other.passed()) return;
  findings.push_back({std::string(subject), Verdict::kPassed,
                      absl::StrCat("agrees in ", absl::StrJoin(met, ", "))});
}

}  // namespace temper::regression
