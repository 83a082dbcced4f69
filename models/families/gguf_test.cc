// tools/peer/check_gguf.py compares the layouts' results with llama.cpp's.

#include "models/families/gguf.h"

#include <string>

#include "base/testing.h"
#include "nlohmann/json.hpp"

namespace temper::models {
namespace {

absl::StatusOr<GgufLayout> Layout(const char* type, const char* settings) {
  io::Json config = {
      {"model_type", type},       {"vocab_size", 64},
      {"hidden_size", 1024},      {"intermediate_size", 64},
      {"num_hidden_layers", 4},   {"num_attention_heads", 8},
      {"num_key_value_heads", 8}, {"max_position_embeddings", 131072}};
  config.update(io::Json::parse(settings));
  return ReadGgufLayout(config);
}

double Number(const GgufLayout& layout, const std::string& key) {
  return std::get<double>(layout.keys.at(key));
}

TEST(GgufLayoutTest, ThePublishedGptOssGetsAWarning) {
  const GgufLayout layout = Must(Layout("gpt_oss", "{}"));
  EXPECT_NEAR(Number(layout, "rope.scaling.factor"), 32, 1e-6);
  EXPECT_NE(layout.warnings.at(0).find("`truncate`"), std::string::npos);
}

TEST(GgufLayoutTest, RecoversRopeSettingsAtPublishedSizes) {
  struct Case {
    const char* type;
    const char* settings;
    double base;
    std::string scaling;
    double factor;
  };
  const Case cases[] = {
      {"qwen2", R"({"rope_theta": 1e6, "rope_scaling": {"type": "yarn",
           "factor": 4, "original_max_position_embeddings": 32768}})",
       1e6, "yarn", 4},
      {"gpt_oss", R"({"rope_scaling": {"rope_type": "yarn", "factor": 32,
           "original_max_position_embeddings": 4096}})",
       150000, "yarn", 32},
      {"olmo3", R"({"rope_scaling": {"rope_type": "yarn", "factor": 8,
           "original_max_position_embeddings": 8192}})",
       5e5, "yarn", 8},
      {"ministral3", "{}", 1e6, "yarn", 16},
      {"gemma3_text", R"({"num_hidden_layers": 6,
           "rope_scaling": {"rope_type": "linear", "factor": 8}})",
       1e6, "linear", 8},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(c.type);
    const GgufLayout layout = Must(Layout(c.type, c.settings));
    EXPECT_NEAR(Number(layout, "rope.freq_base") / c.base, 1, 1e-7);
    EXPECT_EQ(std::get<std::string>(layout.keys.at("rope.scaling.type")),
              c.scaling);
    EXPECT_NEAR(Number(layout, "rope.scaling.factor"), c.factor, 1e-6);
    EXPECT_TRUE(layout.constants.empty());
  }
}

TEST(GgufLayoutTest, Llama3ScalingBecomesATensor) {
  const GgufLayout layout = Must(Layout("llama", R"({"rope_theta": 5e5,
      "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
          "high_freq_factor": 4, "original_max_position_embeddings": 8192}})"));
  EXPECT_NEAR(Number(layout, "rope.freq_base"), 5e5, 0.01);
  const std::vector<float>& factors = layout.constants.at("rope_freqs.weight");
  ASSERT_EQ(factors.size(), 64);
  EXPECT_NEAR(factors.front(), 1, 1e-5);
  EXPECT_NEAR(factors.back(), 8, 1e-4);
}

TEST(GgufLayoutTest, Gemma27BNeedsNoCorrectionOfItsQueries) {
  GgufLayout layout = Must(Layout("gemma3_text", R"({"num_hidden_layers": 62,
      "hidden_size": 5376, "num_attention_heads": 32, "head_dim": 128,
      "query_pre_attn_scalar": 168})"));
  EXPECT_FLOAT_EQ(layout.targets["self_attn.q_norm.weight"][0].scale, 1);
}

TEST(GgufLayoutTest, AWindowAsLongAsTheContextIsNoObstacle) {
  EXPECT_OK(Layout("phi3", R"({"sliding_window": 262144})"));
}

TEST(GgufLayoutTest, RefusesWhatLlamaCppWouldComputeDifferently) {
  struct Case {
    const char* type;
    const char* settings;
    const char* named;
  };
  constexpr Case kCases[] = {
      {"mistral", "{}", "sliding_window is 4096"},
      {"qwen2", R"({"use_sliding_window": true, "max_window_layers": 3})",
       "sliding_window"},
      {"qwen2", R"({"head_dim": 64})", "head_dim"},
      {"qwen3", R"({"rope_scaling": {"type": "yarn", "factor": 4,
           "beta_fast": 8}})",
       "rope_parameters"},
      {"qwen3_moe", R"({"norm_topk_prob": false})", "norm_topk_prob"},
      {"qwen3_moe", R"({"mlp_only_layers": [1]})", "mlp_only_layers"},
      {"qwen3_5_text", R"({"linear_key_head_dim": 64})", "linear_key_head_dim"},
      {"qwen3_5_text", R"({"layer_types": ["full_attention", "full_attention",
           "linear_attention", "full_attention"]})",
       "layer_types"},
      {"smollm3", R"({"no_rope_layer_interval": 2})", "no_rope_layers"},
      {"gpt_oss", R"({"swiglu_limit": 5})", "swiglu_limit"},
      {"olmo3", R"({"rope_theta": 1e4})", "rope_theta"},
      {"gemma3_text", R"({"layer_types": ["full_attention", "sliding_attention",
           "sliding_attention", "full_attention"]})",
       "layer_types"},
      {"gemma3_text", R"({"sliding_window_pattern": 2, "rope_scaling":
           {"rope_type": "yarn", "factor": 4}})",
       "yarn"},
      {"gemma3_text", R"({"rope_parameters": {"sliding_attention":
           {"rope_type": "linear", "factor": 4}}})",
       "sliding_attention"},
      {"gemma4_text", R"({"num_kv_shared_layers": 1, "layer_types": [
           "full_attention", "full_attention", "sliding_attention",
           "full_attention"]})",
       "num_kv_shared_layers"},
      {"gemma4_text", "{}", "vocab_size_per_layer_input"},
  };
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.settings);
    EXPECT_TRUE(Refused(Layout(c.type, c.settings), {c.named, "llama.cpp"}));
  }
}

}  // namespace
}  // namespace temper::models
