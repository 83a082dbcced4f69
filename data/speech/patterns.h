// Paths that stand for many shards.

#ifndef TEMPER_DATA_SPEECH_PATTERNS_H_
#define TEMPER_DATA_SPEECH_PATTERNS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace temper::data::speech {

inline constexpr int64_t kMaxExpandedPaths = 1'000'000;

// Expands ranges, which keep their zero padding, and comma lists:
// "a_{08..10}.tar" and "{train,dev}.json". As in NeMo, `_OP_`, `(`, `[` and `<`
// open one too, and `_CL_`, `)`, `]` and `>` close it. Brackets around anything
// else stay as they are.
absl::StatusOr<std::vector<std::string>> ExpandPattern(
    std::string_view pattern);

// Returns the last `_DIGITS` of the file's name: 12 for "x_1/audio_012.tar".
std::optional<int64_t> ShardNumber(std::string_view path);

}  // namespace temper::data::speech

#endif  // TEMPER_DATA_SPEECH_PATTERNS_H_
