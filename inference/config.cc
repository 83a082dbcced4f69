#include "inference/config.h"

namespace temper::inference {

void TemplateConfig::Declare(registry::Fields& f) {
  f.Add("custom_chat_template", &custom_chat_template,
        "Replaces the model's template: Jinja text, a file, or "
        "`chatml-tools`.");
  f.Add("chat_template_kwargs", &chat_template_kwargs,
        "Variables for the template, such as `enable_thinking`.");
  f.Add("template_date", &template_date,
        "What the template's `strftime_now` sees, as 2025-01-31 or "
        "2025-01-31T09:30:00. By default the job's start, which is recorded.");
  f.Add("train_on", &train_on, "Which assistant turns are targets.")
      .OneOf({"all", "last"});
  f.Add("default_system", &default_system,
        "The system message of conversations that start with none. The "
        "exported chat template has it too.");
  f.Add("special_tokens_in_messages", &special_tokens_in_messages,
        "How the model's special tokens are encoded where a message spells "
        "them out. Transformers uses `tokens`.")
      .OneOf({"text", "tokens"});
  f.Add("add_tokens", &add_tokens,
        "New tokens, which are encoded as tokens wherever they appear.");
  f.Add("add_special_tokens", &add_special_tokens,
        "As `add_tokens`, but marked as special in the exported tokenizer.");
}

void SpeechConfig::Declare(registry::Fields& f) {
  f.Add("language", &language,
        "For Whisper: the language of clips that have no `lang`, such as `en`, "
        "`en-US` or `English`.");
  f.Add("task", &task, "For Whisper: the task in its prefix.")
      .OneOf({"transcribe", "translate"});
  f.Add("audio_context", &audio_context,
        "Whether Whisper's encoder sees 30 s or only the clip. By default what "
        "the weights were tuned with, else `full`.")
      .OneOf({"full", "clip"});
}

void GenerationConfig::Declare(registry::Fields& f) {
  f.Add("message", &message, "For `generate`: a user's turn.");
  f.Add("prompt", &prompt, "For `generate`: raw text to continue.");
  f.Add("prompts", &prompts,
        "For `generate`: a file with one prompt on each line.");
  f.Add("max_new_tokens", &max_new_tokens,
        "The most tokens to generate for an answer.")
      .AtLeast(1)
      .AtMost(1 << 20);
  f.Add("temperature", &temperature, "0 is greedy.").AtLeast(0);
  f.Add("top_p", &top_p,
        "Samples among the likeliest tokens that make up this probability.")
      .Above(0)
      .AtMost(1);
  f.Add("top_k", &top_k, "Samples among this many tokens. 0 is all.")
      .AtLeast(0);
  f.Add("min_p", &min_p,
        "Samples among the tokens that are at least this likely, relative to "
        "the likeliest.")
      .AtLeast(0)
      .AtMost(1);
  f.Add("repetition_penalty", &repetition_penalty,
        "Above 1, makes tokens of the prompt and of the answer so far less "
        "likely.")
      .AtLeast(0.01)
      .AtMost(100);
  f.Add("stop", &stop, "Texts that end an answer, and are left out of it.");
  f.Add("routing_indices", &routing_indices,
        "For `generate`: also prints the experts that each token went to in "
        "each layer.");
  f.Inert("sample_backend", "hf", "Temper generates with its own engine.");
}

absl::Status GenerationConfig::Validate() const {
  constexpr size_t kMostStops = 64;
  constexpr size_t kLongestStop = 1024;
  if (stop.size() > kMostStops) {
    return Refuse("stop: expected at most %d texts, but found %d.", kMostStops,
                  stop.size());
  }
  for (const std::string& text : stop) {
    if (text.empty() || text.size() > kLongestStop) {
      return Refuse("stop: expected texts of 1 to %d bytes, but one has %d.",
                    kLongestStop, text.size());
    }
  }
  return absl::OkStatus();
}

Request GenerationConfig::NewRequest() const {
  return {.max_new_tokens = max_new_tokens,
          .sampling = {temperature, top_k, top_p, min_p},
          .repetition_penalty = repetition_penalty,
          .stop = stop};
}

}  // namespace temper::inference
