// The settings that `init` chooses. docs/evaluation.md gives the runs that they
// rest on.

#ifndef TEMPER_CLI_ADVICE_H_
#define TEMPER_CLI_ADVICE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "registry/value.h"

namespace temper::cli {

// What the choice depends on.
struct Situation {
  enum class Rows : uint8_t { kChats, kText, kPairs, kLabelled };

  Rows kind = Rows::kChats;
  // The tokens of each row, or of each pair's longer side, in ascending order.
  std::vector<int64_t> lengths;
  // For chats: the tokens of the longest reply, and whether nearly all replies
  // are JSON objects, or end in a marked number.
  int64_t longest_reply = 0;
  bool json_replies = false;
  bool final_numbers = false;
  bool has_eval_dataset = false;

  int64_t hidden_size = 0;
  int64_t max_positions = 0;
  bool stored_in_four_bits = false;
  bool on_gpu = false;
  int ranks = 1;
};

struct Setting {
  std::string key;
  registry::Value value;
  std::string reason;
};

// Each rung saves more memory than the one before, at some cost.
inline constexpr int kMemoryRungs = 4;

// Returns the settings for `rung`, from 0. A key in `given` keeps its value,
// the others are fitted to it, and none is lost.
std::vector<Setting> ChooseSettings(const Situation& situation,
                                    const registry::Value& given, int rung);

// Returns a config with a line for each setting, and its reason beside it.
std::string RenderSettings(absl::Span<const Setting> settings);

}  // namespace temper::cli

#endif  // TEMPER_CLI_ADVICE_H_
