#include "cli/convert/conversion.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "registry/overrides.h"

namespace temper::cli::convert {
namespace {

using Action = Rule::Action;

// A key on the command line, and the converted key that it makes wrong.
constexpr std::pair<std::string_view, std::string_view> kDisplaced[] = {
    {"model", "model_revision"},
    {"eval_size", "eval_dataset"},
    {"eval_dataset", "eval_size"},
    {"save_steps", "save_epochs"},
    {"eval_steps", "eval_epochs"},
    {"lr_scheduler_config.warmup_steps", "lr_scheduler_config.warmup_ratio"},
    {"lr_scheduler_config.warmup_ratio", "lr_scheduler_config.warmup_steps"},
};

// Returns whether the dotted key `inner` is `outer` or lies in it.
bool Within(std::string_view inner, std::string_view outer) {
  return inner.starts_with(outer) &&
         (inner.size() == outer.size() || inner[outer.size()] == '.');
}

void EraseDotted(Value& config, std::string_view key) {
  const size_t dot = key.find('.');
  if (dot == std::string_view::npos) {
    config.Erase(key);
  } else if (Value* inner = config.Find(key.substr(0, dot))) {
    EraseDotted(*inner, key.substr(dot + 1));
  }
}

absl::StatusOr<Value> AsTexts(const Value& value, bool commas,
                              std::string_view key) {
  Value texts = Value::List();
  for (const Value& item :
       value.is_list() ? value.items() : std::vector{value}) {
    ABSL_ASSIGN_OR_RETURN(const std::string text, item.AsText(key));
    if (!commas) {
      texts.Append(Value::Text(text));
      continue;
    }
    for (const std::string_view part :
         absl::StrSplit(text, ',', absl::SkipWhitespace())) {
      texts.Append(Value::Text(absl::StripAsciiWhitespace(part)));
    }
  }
  return texts;
}

absl::StatusOr<Value> Typed(const Value& value, Type type,
                            std::string_view key) {
  switch (type) {
    case Type::kBool: {
      ABSL_ASSIGN_OR_RETURN(const bool flag, value.AsBool(key));
      return Value::Bool(flag);
    }
    case Type::kInteger:
    case Type::kCount: {
      ABSL_ASSIGN_OR_RETURN(const int64_t integer, value.AsInt(key));
      if (type == Type::kInteger || integer > 0) return Value::Int(integer);
      return value.Expected(key, "an integer of at least 1");
    }
    case Type::kNumber: {
      ABSL_ASSIGN_OR_RETURN(const double number, value.AsDouble(key));
      if (!std::isfinite(number) || number < 0 || number > 1e12) {
        return value.Expected(key, "a number from 0 to 1e12");
      }
      return number == std::floor(number)
                 ? Value::Int(static_cast<int64_t>(number))
                 : Value::Double(number);
    }
    case Type::kText: {
      ABSL_ASSIGN_OR_RETURN(const std::string text, value.AsText(key));
      return Value::Text(text);
    }
    case Type::kTexts:
    case Type::kCommas:
      return AsTexts(value, type == Type::kCommas, key);
    case Type::kAny:
      break;
  }
  return value;
}

Value Fallback(const Rule& rule) {
  const absl::StatusOr<Value> value =
      registry::ParseInlineYaml(rule.fallback, "");
  CHECK_OK(value.status());
  return *value;
}

bool IsOff(const Value& value) {
  if (!value.is_scalar()) {
    return value.items().empty() && value.entries().empty();
  }
  return value.text().empty() || !value.AsBool().value_or(true) ||
         value.AsDouble().value_or(1) == 0;
}

bool IsHarmless(const Value& value, const Rule& rule) {
  const Value harmless = Fallback(rule);
  if (harmless.is_null()) return IsOff(value);
  if (const auto flag = harmless.AsBool(); flag.ok()) {
    return value.AsBool().value_or(!*flag) == *flag;
  }
  if (const auto number = harmless.AsDouble(); number.ok()) {
    return value.AsDouble().value_or(-1) == *number;
  }
  return value == harmless || IsOff(value);
}

bool HasEffect(const Value& value, const Rule& rule) {
  if (value.is_null() || rule.action == Action::kNoEffect) return false;
  return rule.action == Action::kCopy || rule.action == Action::kRead ||
         !IsHarmless(value, rule);
}

const Rule* FindRule(std::initializer_list<Table> tables,
                     std::string_view key) {
  for (const Table table : tables) {
    for (const Rule& rule : table) {
      if (OneOf(key, rule.keys)) return &rule;
    }
  }
  return nullptr;
}

std::vector<std::string> KnownKeys(std::initializer_list<Table> tables) {
  std::vector<std::string> keys;
  for (const Table table : tables) {
    for (const Rule& rule : table) {
      for (const std::string_view key : absl::StrSplit(rule.keys, ' ')) {
        if (!key.ends_with('*')) keys.emplace_back(key);
      }
    }
  }
  return keys;
}

}  // namespace

bool OneOf(std::string_view word, std::string_view words) {
  return std::ranges::any_of(
      std::vector<std::string_view>(absl::StrSplit(words, ' ')),
      [word](std::string_view one) {
        return one.ends_with('*')
                   ? word.starts_with(one.substr(0, one.size() - 1))
                   : word == one;
      });
}

std::string Shown(const Value& value) {
  return Shortened(ToInlineYaml(value), 80);
}

const Setting& Settings::Get(std::string_view name) {
  Setting& setting = by_name_[std::string(name)];
  setting.used = true;
  return setting;
}

Conversion::Conversion(std::string_view project, Value file,
                       std::vector<Value::Entry> overrides)
    : file_(std::move(file)), overrides_(std::move(overrides)) {
  draft_.project = project;
}

void Conversion::Apply(std::initializer_list<Table> tables) {
  ApplyAll({.tables = tables, .settings = settings_}, file_);
}

Settings Conversion::ApplyToDataset(Table table, const Setting& list,
                                    const Value& entry, std::string_view ours) {
  Settings settings;
  if (!entry.is_mapping()) {
    problems_.emplace_back(entry.Expected(list.key, "a mapping").message());
  }
  ApplyAll({.tables = {table},
            .settings = settings,
            .label = list.key + ".",
            .remedy = ours},
           entry);
  return settings;
}

void Conversion::ApplyAll(const Scope& scope, const Value& mapping) {
  // The first table that reads a setting gives its name and its default.
  for (const Table table : scope.tables) {
    for (const Rule& rule : table) {
      const std::string_view key = rule.keys.substr(0, rule.keys.find(' '));
      if ((rule.action != Action::kCopy && rule.action != Action::kRead) ||
          scope.settings.by_name_.contains(rule.target)) {
        continue;
      }
      Store(scope, rule,
            {.key = absl::StrCat(scope.label, key), .value = Fallback(rule)});
    }
  }
  for (const auto& [key, value] : mapping.entries()) {
    ApplyKey(scope, key, value);
  }
}

void Conversion::ApplyKey(const Scope& scope, const std::string& key,
                          const Value& value) {
  const Rule* rule = FindRule(scope.tables, key);
  Setting setting{.key = scope.label + Shown(Value::Text(key)),
                  .value = value,
                  .given = true};
  if (rule == nullptr && !value.entries().empty()) {
    for (const auto& [name, item] : value.entries()) {
      ApplyKey(scope, absl::StrCat(key, ".", name), item);
    }
  } else if (rule == nullptr && !IsOff(value)) {
    // The value is not shown, since it could be a password.
    setting.value = Value();
    setting.value.set_origin(value.origin());
    Reject(setting,
           absl::StrCat("Temper does not know this key of ", project(),
                        ", so it cannot tell what it changes.",
                        DidYouMean(key, KnownKeys(scope.tables))),
           scope.remedy);
  } else if (rule == nullptr && value.is_scalar()) {
    Note(setting, "Temper does not know this key, and takes it to be off.");
  } else if (rule == nullptr || !HasEffect(value, *rule)) {
    draft_.without_effect.push_back(setting.key);
  } else if (rule->action == Action::kDiffers) {
    Note(setting, rule->why);
  } else if (rule->action == Action::kLacks) {
    Reject(setting, rule->why,
           scope.remedy.empty() ? rule->target : scope.remedy);
  } else {
    Store(scope, *rule, std::move(setting));
  }
}

void Conversion::Store(const Scope& scope, const Rule& rule, Setting setting) {
  if (setting) {
    const std::string origin = setting.value.origin();
    absl::StatusOr<Value> typed = Typed(setting.value, rule.type, setting.key);
    if (!typed.ok()) {
      problems_.emplace_back(typed.status().message());
      return;
    }
    setting.value = *std::move(typed);
    setting.value.set_origin(origin);
  }
  Setting& stored = scope.settings.by_name_[std::string(rule.target)];
  if (stored.given && stored.value != setting.value) {
    Reject(setting, absl::StrCat("This disagrees with ", stored.key, "."));
  }
  stored = std::move(setting);
  if (rule.action == Action::kCopy) {
    CopyTo(rule.target, scope.settings.Get(rule.target));
  }
}

const Value* Conversion::Overridden(std::string_view key) const {
  const Value* last = nullptr;
  for (const auto& [name, value] : overrides_) {
    if (Within(key, name)) last = &value;
  }
  return last;
}

Value Conversion::TakeOverride(std::string_view key) {
  const Value* found = Overridden(key);
  Value value = found != nullptr ? *found : Value();
  std::erase_if(overrides_,
                [key](const Value::Entry& entry) { return entry.key == key; });
  return value;
}

void Conversion::Set(std::string_view key, Value value,
                     std::string_view source) {
  CHECK_OK(registry::Override(draft_.config, key, std::move(value)));
  draft_.sources.erase(std::string(key));
  if (!source.empty()) draft_.sources.emplace(key, source);
}

void Conversion::Set(std::string_view key, Value value, const Setting& source) {
  const bool same_name = key.substr(key.rfind('.') + 1) == source.key;
  Set(key, std::move(value),
      !source.given ? project() + "'s default"
      : same_name   ? ""
                    : source.key);
}

void Conversion::CopyTo(std::string_view key, const Setting& setting) {
  if (setting) Set(key, setting.value, setting);
}

void Conversion::CopyGroup(std::string_view group, std::string_view prefix) {
  for (auto& [name, setting] : settings_.by_name_) {
    if (name == group || !Within(name, group)) continue;
    setting.used = true;
    CopyTo(absl::StrCat(prefix, name.substr(group.size() + 1)), setting);
  }
}

bool Conversion::Has(std::string_view key) const {
  const Value* given = Overridden(key);
  return given != nullptr ? !IsOff(*given) : draft_.config.Find(key) != nullptr;
}

void Conversion::Note(std::string_view difference) {
  if (noted_.emplace(difference).second) {
    draft_.differences.emplace_back(difference);
  }
}

void Conversion::Note(const Setting& setting, std::string_view difference) {
  Note(absl::StrCat(setting.key, ": ", difference));
}

void Conversion::Reject(const Setting& setting, std::string_view why,
                        std::string_view remedy) {
  if (!remedy.empty() && Overridden(remedy) != nullptr) {
    return Note(setting, absl::StrCat("replaced by your ", remedy, ". ", why));
  }
  const std::string label =
      setting ? absl::StrCat(setting.key, " is ", Shown(setting.value))
              : setting.key;
  const std::string advice =
      remedy.empty()
          ? "Change it or remove it."
          : absl::StrCat("Change it, or add ", remedy, "=... to the command.");
  problems_.emplace_back(
      setting.value.Refusal(label, absl::StrCat(why, " ", advice)).message());
}

const Setting& Conversion::Require(std::string_view name,
                                   std::string_view ours) {
  const Setting& setting = Get(name);
  if (!setting && Overridden(ours) == nullptr) {
    problems_.push_back(absl::StrCat(setting.key,
                                     " is missing. Add it, or add ", ours,
                                     "=... to the command."));
  }
  return setting;
}

absl::StatusOr<Draft> Conversion::Finish() {
  if (!problems_.empty()) {
    return Refuse("cannot convert this config of %s:\n  %s", project(),
                  absl::StrJoin(problems_, "\n  "));
  }
  for (const auto& [name, setting] : settings_.by_name_) {
    if (setting.given && !setting.used) {
      draft_.without_effect.push_back(setting.key);
    }
  }
  for (const auto& [key, displaced] : kDisplaced) {
    const Value* value = Overridden(key);
    if (value != nullptr && !IsOff(*value)) {
      EraseDotted(draft_.config, displaced);
    }
  }
  for (const auto& [key, value] : overrides_) {
    // Two data sets must not be merged into one, as other mappings are.
    if (key.ends_with("_dataset")) draft_.config.Erase(key);
    ABSL_RETURN_IF_ERROR(registry::Override(draft_.config, key, value));
    std::erase_if(draft_.sources, [&key](const auto& source) {
      return Within(source.first, key);
    });
    draft_.sources[key] = "from the command line";
  }
  return std::move(draft_);
}

}  // namespace temper::cli::convert
