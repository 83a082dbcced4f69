#include "peft/module_names.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"

namespace temper::peft {
namespace {

// A sensible pattern takes a few thousand steps on a path.
constexpr uint32_t kMaxMatchSteps = 200'000;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR Bytes(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.data());
}

std::string ErrorText(int code) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(code, text, sizeof(text));
  return reinterpret_cast<const char*>(text);
}

}  // namespace

std::vector<std::string> SplitNames(const std::vector<std::string>& entries) {
  std::vector<std::string> names;
  for (const std::string& entry : entries) {
    for (const std::string_view name :
         absl::StrSplit(entry, ',', absl::SkipWhitespace())) {
      names.emplace_back(absl::StripAsciiWhitespace(name));
    }
  }
  return names;
}

absl::StatusOr<std::vector<bool>> MatchPaths(const models::ModuleTree& tree,
                                             std::string_view regex) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const Owned<pcre2_code> code(pcre2_compile(Bytes(regex), regex.size(),
                                             PCRE2_ANCHORED | PCRE2_ENDANCHORED,
                                             &error, &offset, nullptr),
                               &pcre2_code_free);
  if (code == nullptr) {
    return Refuse("not a regular expression: %s.", ErrorText(error));
  }
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                      &pcre2_match_data_free);
  const Owned<pcre2_match_context> context(pcre2_match_context_create(nullptr),
                                           &pcre2_match_context_free);
  pcre2_set_match_limit(context.get(), kMaxMatchSteps);

  std::vector<bool> matches;
  for (const models::Module& module : tree.modules) {
    const int result =
        pcre2_match(code.get(), Bytes(module.path), module.path.size(), 0, 0,
                    match.get(), context.get());
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      return Refuse("cannot be tried on %s: %s. Simplify it.", module.path,
                    ErrorText(result));
    }
    matches.push_back(result >= 0 && !module.path.empty());
  }
  return matches;
}

std::string SuggestName(std::string_view name,
                        std::vector<std::string> choices) {
  std::ranges::sort(choices);
  choices.erase(std::ranges::unique(choices).begin(), choices.end());
  return absl::StrCat(DidYouMean(name, choices), " The choices are ",
                      absl::StrJoin(choices, ", "), ".");
}

}  // namespace temper::peft
