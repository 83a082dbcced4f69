#include "peft/problems.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace temper::peft {

void Problems::Add(const absl::Status& status) {
  if (!status.ok()) failures_.push_back(status);
}

absl::Status Problems::status() const {
  if (failures_.empty()) return absl::OkStatus();
  if (failures_.size() == 1) return failures_.front();
  std::string list;
  for (const absl::Status& failure : failures_) {
    absl::StrAppend(&list, "\n  - ",
                    absl::StrReplaceAll(failure.message(), {{"\n", "\n  "}}));
  }
  return Refuse("%d problems:%s", failures_.size(), list);
}

}  // namespace temper::peft
