// A user's regular expression, in the syntax of Perl and Python.

#ifndef TEMPER_INFERENCE_SCORERS_PATTERN_H_
#define TEMPER_INFERENCE_SCORERS_PATTERN_H_

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "base/status.h"

struct pcre2_real_code_8;

namespace temper::inference {

class Pattern {
 public:
  static absl::StatusOr<Pattern> Compile(std::string_view pattern);

  // Returns the first group of the first match, or all of the match if it has
  // no group. Fails if the search backtracks for too long.
  absl::StatusOr<std::optional<std::string_view>> Find(
      std::string_view text) const;

 private:
  using Code = std::shared_ptr<pcre2_real_code_8>;

  explicit Pattern(Code code) : code_(std::move(code)) {}

  Code code_;
};

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_SCORERS_PATTERN_H_
