// Parses tokenizer.json, without building a tree of its two large tables.

#ifndef TEMPER_TOKENIZER_TOKENIZER_JSON_H_
#define TEMPER_TOKENIZER_TOKENIZER_JSON_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "io/json.h"

namespace temper::tokenizer {

inline constexpr int32_t kMaxTokenId = 1 << 22;

struct BpeTables {
  struct Merge {
    std::string token;  // What the two parts make together.
    size_t left_size = 0;
  };

  std::vector<std::string> tokens;  // By id; empty where an id has none.
  std::vector<Merge> merges;        // By rank.
};

// Moves model.vocab and model.merges into `tables`, and returns the rest. A
// merge may be written "a b" or ["a", "b"]. Errors start with `where`.
absl::StatusOr<io::Json> ParseTokenizerJson(std::string_view text,
                                            std::string_view where,
                                            BpeTables& tables);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_TOKENIZER_JSON_H_
