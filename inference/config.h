// The keys that turn prompts into tokens, and control generation.

#ifndef TEMPER_INFERENCE_CONFIG_H_
#define TEMPER_INFERENCE_CONFIG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "inference/request.h"
#include "registry/fields.h"
#include "registry/value.h"
#include "runtime/config.h"

namespace temper::inference {

struct TemplateConfig {
  std::optional<std::string> custom_chat_template;
  registry::Value chat_template_kwargs;
  std::optional<std::string> template_date;
  std::string train_on = "all";
  std::optional<std::string> default_system;
  std::string special_tokens_in_messages = "text";
  std::vector<std::string> add_tokens;
  std::vector<std::string> add_special_tokens;

  void Declare(registry::Fields& f);
};

struct SpeechConfig {
  std::optional<std::string> language;
  std::string task = "transcribe";
  std::optional<std::string> audio_context;

  void Declare(registry::Fields& f);
};

struct GenerationConfig {
  std::optional<std::string> message;
  std::optional<std::string> prompt;
  std::optional<std::string> prompts;
  int64_t max_new_tokens = 128;
  double temperature = 0;
  double top_p = 1;
  int64_t top_k = 0;
  double min_p = 0;
  double repetition_penalty = 1;
  std::vector<std::string> stop;
  bool routing_indices = false;

  void Declare(registry::Fields& f);
  absl::Status Validate() const;

  // Returns a request with these settings, and no prompt yet.
  Request NewRequest() const;
};

// What this package reads.
struct Config : checkpoint::Config {
  runtime::ComputeConfig compute;
  TemplateConfig chat;
  SpeechConfig speech;
  GenerationConfig generation;
};

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_CONFIG_H_
