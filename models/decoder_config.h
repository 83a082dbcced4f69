// The decoder families (Llama, Mistral, Qwen2, Qwen3) as one set of options.

#ifndef TEMPER_MODELS_DECODER_CONFIG_H_
#define TEMPER_MODELS_DECODER_CONFIG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "base/status.h"
#include "io/json.h"
#include "models/rope_config.h"

namespace temper::models {

struct DecoderConfig {
  // What the family's Python classes start with, such as "Qwen3".
  std::string class_prefix;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_dim = 0;
  int64_t max_positions = 0;
  // For each layer, how many keys a query sees; 0 for all.
  std::vector<int64_t> windows;
  RopeConfig rope;
  double norm_epsilon = 0;
  double initializer_range = 0;
  // -1 if there is none.
  int64_t pad_token_id = -1;
  bool tied = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  // Whether each head of queries and keys is normalised before RoPE.
  bool qk_norm = false;
};

// Reads a config.json, with Transformers' defaults. Refuses other families, and
// settings that change the maths and that we lack.
absl::StatusOr<DecoderConfig> ReadDecoderConfig(const io::Json& json);

}  // namespace temper::models

#endif  // TEMPER_MODELS_DECODER_CONFIG_H_
