#include "cli/convert/draft.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace temper::cli::convert {
namespace {

using registry::Value;

// The groups of keys, in the order printed. Any other key joins the last.
constexpr std::string_view kGroups[] = {
    "model model_revision init_config peft_config quant_config bf16",
    ("train_dataset eval_dataset eval_size columns max_samples cutoff_len "
     "long_rows train_on custom_chat_template chat_template_kwargs "
     "default_system special_tokens_in_messages add_tokens add_special_tokens"),
    ("batching_strategy micro_batch_size global_batch_size num_train_epochs "
     "max_steps shuffle seed"),
    ("pref_loss pref_beta pref_ftx simpo_gamma dpo_label_smoothing ld_alpha "
     "learning_rate lr_scheduler_config optim_config max_grad_norm"),
    "output_dir overwrite_output_dir",
};

void AppendComment(std::string_view text, std::string_view first_margin,
                   std::string_view margin, std::string& out) {
  constexpr size_t kWidth = 100;
  std::string line(first_margin);
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    if (line.size() + word.size() >= kWidth && line.size() > margin.size()) {
      absl::StrAppend(&out, line, "\n");
      line = margin;
    }
    absl::StrAppend(&line, " ", word);
  }
  absl::StrAppend(&out, line, "\n");
}

// Appends the lines of the top-level `key`, each with its value's source.
void AppendEntry(const Draft& draft, const std::string& key, const Value& value,
                 std::string& out) {
  const std::string yaml = ToYaml(Value::Mapping({{key, value}}));
  bool first = true;
  for (const std::string_view line :
       absl::StrSplit(yaml, '\n', absl::SkipEmpty())) {
    const std::string dotted =
        first ? key
              : absl::StrCat(key, ".", line.substr(2, line.find(':') - 2));
    const auto source = draft.sources.find(dotted);
    absl::StrAppend(&out, line);
    if (source != draft.sources.end()) {
      absl::StrAppend(&out, "  # ", source->second);
    }
    out += '\n';
    first = false;
  }
}

}  // namespace

std::string ToText(const Draft& draft) {
  std::string out =
      absl::StrCat("# Run with: temper ", draft.command,
                   " THIS_FILE\n# Converted from ", draft.project, ".\n");
  out += "#\n# What differs:\n";
  for (const std::string& difference : draft.differences) {
    AppendComment(difference, "# -", "#  ", out);
  }
  Value rest = draft.config;
  for (const std::string_view group : kGroups) {
    out += '\n';
    for (const std::string_view key : absl::StrSplit(group, ' ')) {
      if (const Value* value = rest.Find(key)) {
        AppendEntry(draft, std::string(key), *value, out);
        rest.Erase(key);
      }
    }
  }
  for (const auto& [key, value] : rest.entries()) {
    AppendEntry(draft, key, value, out);
  }
  if (!draft.without_effect.empty()) {
    std::vector<std::string> keys = draft.without_effect;
    std::ranges::sort(keys);
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    out += "\n# These keys do nothing here:\n";
    AppendComment(absl::StrJoin(keys, ", "), "#  ", "#  ", out);
  }
  return out;
}

}  // namespace temper::cli::convert
