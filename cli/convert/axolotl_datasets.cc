#include "cli/convert/axolotl_datasets.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/convert/transformers.h"

namespace temper::cli::convert {
namespace {

using enum Type;

constexpr Rule kKeys[] = {
    Read("path", "path", kText),
    Read("name", "subset", kText),
    Read("split train_on_split", "split", kText),
    Read("revision", "revision", kText),
    Read("data_files", "data_files", kTexts),
    Read("weight", "share", kNumber),
    Read("type", "type", kAny),
    Read("field", "text", kText),
    Read("field_messages", "messages", kText),
    Read("field_tools", "tools", kText),
    Read("field_system", "system", kText),
    Read("field_chosen", "chosen", kText),
    Read("field_rejected", "rejected", kText),
    Read("message_field_role message_property_mappings.role", "role", kText),
    Read("message_field_content message_property_mappings.content", "content",
         kText),
    Read("roles.system", "roles.system", kTexts),
    Read("roles.user", "roles.user", kTexts),
    Read("roles.assistant", "roles.assistant", kTexts),
    Read("roles.tool", "roles.tool", kTexts),
    Read("roles_to_train", "trained_roles", kTexts),
    Read("field_thinking", "thinking", kText),
    Read("message_field_training", "training", kText),
    Read("message_field_training_detail", "training_detail", kText),
    Differs("chat_template chat_template_jinja conversation",
            "all data sets share one chat template.", "tokenizer_default"),
    Lacks("train_on_eos train_on_eot",
          "Temper trains on the end of every reply, and of no other turn.", "",
          "turn"),
    Lacks(
        "shards shards_idx drop_system_message split_thinking input_transform",
        "Temper takes the rows as they are."),
    NoEffect("ds_type trust_remote_code preprocess_shards "
             "template_thinking_key"),
};

// For each of Axolotl's roles, the names that Temper knows it by, and its tag.
struct Role {
  std::string_view setting;
  std::string_view names;
  std::string_view tag;
};
constexpr std::string_view kAssistant = "assistant gpt chatgpt model bot ai";
constexpr Role kRoles[] = {
    {"roles.system", "system developer", "system_tag"},
    {"roles.user", "user human prompter", "user_tag"},
    {"roles.assistant", kAssistant, "assistant_tag"},
    {"roles.tool", "tool function observation ipython", "observation_tag"},
};

// Keys of a message that Temper reads only under these names.
constexpr std::pair<std::string_view, std::string_view> kFixedNames[] = {
    {"thinking", "reasoning_content thinking reasoning"},
    {"training", "train training weight"},
    {"training_detail", "train_detail training_detail"},
};

// Returns whether the rows are plain text.
bool CheckType(Conversion& c, const Setting& type, std::string_view ours) {
  const std::string& name = type.text();
  if (name == "completion") return true;
  if (!type || OneOf(name,
                     "chat_template chat_template.* "
                     "bradley_terry.chat_template")) {
    return false;
  }
  if (OneOf(name, "alpaca alpaca:* alpaca_chat* sharegpt chatml.* llama3.*")) {
    c.Note(type, absl::StrCat("rows go through the model's chat template, in "
                              "place of the prompt format ",
                              Shown(type.value), "."));
  } else {
    c.Reject(type, "Temper lacks this prompt format.", ours);
  }
  return false;
}

void CheckTargets(Conversion& c, Settings& dataset, std::string_view ours) {
  const Setting& trained = dataset.Get("trained_roles");
  const std::vector<Value>& own = dataset.Get("roles.assistant").value.items();
  const auto is_assistant = [&own](const Value& role) {
    return OneOf(role.text(), kAssistant) || std::ranges::count(own, role) > 0;
  };
  if (trained && (trained.value.items().empty() ||
                  !std::ranges::all_of(trained.value.items(), is_assistant))) {
    c.Reject(trained, "Temper trains on the assistant's turns.", ours);
  }
  for (const auto& [name, known] : kFixedNames) {
    const Setting& field = dataset.Get(name);
    if (field && !OneOf(field.text(), known)) {
      c.Reject(field, absl::StrCat("Temper reads one of: ", known, "."), ours);
    }
  }
}

Value Columns(Settings& dataset) {
  Value columns;
  for (const std::string_view ours :
       {"text", "messages", "tools", "system", "chosen", "rejected"}) {
    const Setting& theirs = dataset.Get(ours);
    if (theirs && theirs.text() != ours) columns.Set(ours, theirs.value);
  }
  return columns;
}

Value Tags(Conversion& c, Settings& dataset, std::string_view ours) {
  Value tags;
  for (const std::string_view key : {"role", "content"}) {
    const Setting& theirs = dataset.Get(key);
    if (theirs && theirs.text() != key) {
      tags.Set(absl::StrCat(key, "_tag"), theirs.value);
    }
  }
  for (const Role& role : kRoles) {
    const Setting& names = dataset.Get(role.setting);
    for (const Value& name : names.value.items()) {
      if (OneOf(name.text(), role.names)) continue;
      if (tags.Find(role.tag) != nullptr) {
        c.Reject(names, "Temper takes one new name for a role.", ours);
        break;
      }
      tags.Set(role.tag, name);
    }
  }
  return tags;
}

}  // namespace

bool ConvertAxolotlDatasets(Conversion& c, const Setting& list,
                            std::string_view ours) {
  if (!list) return false;
  if (list.value.items().empty()) {
    c.Reject(list, "It must be a list of data sets.", ours);
    return false;
  }
  bool all_text = true;
  Value entries = Value::List();
  for (const Value& item : list.value.items()) {
    Settings dataset = c.ApplyToDataset(kKeys, list, item, ours);
    all_text &= CheckType(c, dataset.Get("type"), ours);
    CheckTargets(c, dataset, ours);
    const Value columns = Columns(dataset);
    const Value tags = Tags(c, dataset, ours);
    for (Value& entry : DatasetEntries(c, dataset, ours)) {
      if (!columns.is_null()) entry.Set("columns", columns);
      if (!tags.is_null()) entry.Set("tags", tags);
      entries.Append(std::move(entry));
    }
  }
  c.Set(ours, std::move(entries), list);
  return all_text;
}

}  // namespace temper::cli::convert
