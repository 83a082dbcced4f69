#include "peft/problems.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace temper::peft {

void Problems::Add(const absl::Status& status) {
  if (!status.ok()) messages_.emplace_back(status.message());
}

absl::Status Problems::status() const {
  if (messages_.empty()) return absl::OkStatus();
  if (messages_.size() == 1) return Refuse("%s", messages_.front());
  std::string list;
  for (const std::string& message : messages_) {
    absl::StrAppend(&list, "\n  - ",
                    absl::StrReplaceAll(message, {{"\n", "\n  "}}));
  }
  return Refuse("%d problems:%s", messages_.size(), list);
}

}  // namespace temper::peft
