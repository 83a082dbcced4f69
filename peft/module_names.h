// The ways in which a config names modules: lists and regular expressions.

#ifndef TEMPER_PEFT_MODULE_NAMES_H_
#define TEMPER_PEFT_MODULE_NAMES_H_

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "models/module_tree.h"

namespace temper::peft {

// Returns the names in `entries`, each of which may hold several with commas
// between them.
std::vector<std::string> SplitNames(const std::vector<std::string>& entries);

// Returns, for each module, whether `regex` matches its whole path. The root
// never matches. Refuses bad syntax, and a pattern that backtracks without end.
absl::StatusOr<std::vector<bool>> MatchPaths(const models::ModuleTree& tree,
                                             std::string_view regex);

// Returns " Did you mean 'x'? The choices are a, b, x." with `choices` sorted
// and distinct, and the first sentence only if one is near to `name`.
std::string SuggestName(std::string_view name,
                        std::vector<std::string> choices);

}  // namespace temper::peft

#endif  // TEMPER_PEFT_MODULE_NAMES_H_
