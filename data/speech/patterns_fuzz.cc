// The input is a path that stands for many shards.

#include "base/fuzz/fuzz.h"
#include "data/speech/patterns.h"

namespace temper {

bool Fuzz(std::string_view input) {
  const auto paths = data::speech::ExpandPattern(input);
  if (!paths.ok()) return false;
  CHECK(!paths->empty());
  CHECK_LE(std::ssize(*paths), data::speech::kMaxExpandedPaths);
  CHECK_LE(paths->back().size(), input.size());
  CHECK_GE(data::speech::ShardNumber(paths->back()).value_or(0), 0);
  return true;
}

}  // namespace temper
