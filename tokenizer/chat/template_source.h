// Finds the text of a chat template: the user's, the model's or the bundled
// one.

#ifndef TEMPER_TOKENIZER_CHAT_TEMPLATE_SOURCE_H_
#define TEMPER_TOKENIZER_CHAT_TEMPLATE_SOURCE_H_

#include <filesystem>
#include <optional>
#include <string>

#include "base/status.h"

namespace temper::tokenizer {

struct TemplateSource {
  std::string text;
  // What errors call it: a path, a key or the bundled template's name.
  std::string name;
};

struct TemplateSources {
  TemplateSource standard;
  // A model's second template, for conversations with tools.
  std::optional<TemplateSource> tool_use;
  bool from_model = false;
};

// `custom` is as ChatOptions::custom_chat_template. The bundled template starts
// with BOS if `model_uses_bos`.
absl::StatusOr<TemplateSources> FindTemplates(
    const std::filesystem::path& model_dir, const std::string& custom,
    bool model_uses_bos);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_CHAT_TEMPLATE_SOURCE_H_
