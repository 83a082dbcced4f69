// Writes a model, with its adapters folded in, as GGUF for llama.cpp, and a
// Modelfile for Ollama beside it.

#ifndef TEMPER_CHECKPOINT_GGUF_EXPORT_H_
#define TEMPER_CHECKPOINT_GGUF_EXPORT_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/weight_choice.h"
#include "peft/method.h"
#include "tokenizer/chat/portable_template.h"
#include "tokenizer/tokenizer.h"

namespace temper::checkpoint {

struct GgufRequest {
  std::filesystem::path path;
  // bf16, f16, q8_0 or q4_k_m.
  std::string type;
  // Only `merge_base` and `merge_rounding` are read.
  peft::LoraParams merge;
  tokenizer::Tokenizer tokenizer;
  tokenizer::PortableTemplate chat;
  // It is a part of `chat` already.
  std::optional<std::string> default_system;
  // The end of a turn comes last.
  std::vector<int32_t> stop_tokens;
  // For the Modelfile alone: further texts that end an answer, and settings.
  std::vector<std::string> stop_texts;
  std::map<std::string, double> parameters;
};

struct GgufResult {
  std::string architecture;
  int64_t bytes = 0;
  std::filesystem::path modelfile;
};

// Refuses, before it writes anything, a model that llama.cpp would compute
// differently. Without `overwrite_output_dir` it replaces no file but a GGUF
// that Temper wrote. If another Modelfile is in the way, this one is named
// after the GGUF file. Requires a job of one rank with fp32 kernels.
absl::StatusOr<GgufResult> ExportGguf(const runtime::Rank& rank,
                                      const Config& config,
                                      const WeightChoice& choice,
                                      const GgufRequest& request);

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_GGUF_EXPORT_H_
