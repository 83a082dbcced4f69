#include "registry/family.h"

#include <algorithm>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/text.h"

namespace temper::registry {

std::vector<FieldInfo> PluginInfo::Parameters() const {
  const std::shared_ptr<void> params = make_params();
  Fields fields;
  declare(params.get(), fields);
  return fields.Describe();
}

void FamilyBase::Add(PluginInfo plugin) {
  CHECK(std::ranges::count(plugins_, plugin.name, &PluginInfo::name) == 0)
      << Title(plugin) << " is listed twice";
  plugins_.push_back(std::move(plugin));
}

std::string FamilyBase::Title(const PluginInfo& plugin) const {
  return absl::StrFormat("%s plugin '%s'", options_.name, plugin.name);
}

std::vector<std::string> FamilyBase::Names() const {
  std::vector<std::string> names;
  names.reserve(plugins_.size());
  for (const PluginInfo& plugin : plugins_) names.push_back(plugin.name);
  std::ranges::sort(names);
  return names;
}

// Returns `config` as a mapping that has a `name`.
absl::StatusOr<Value> FamilyBase::AsMapping(const Value& config) const {
  Value mapping = config;
  if (absl::StripLeadingAsciiWhitespace(config.text()).starts_with('{')) {
    absl::StatusOr<Value> parsed = ParseInlineYaml(
        config.text(),
        config.origin().empty() ? options_.key : config.origin());
    if (!parsed.ok()) {
      return Refuse("%s Check the text of %s.", parsed.status().message(),
                    options_.key);
    }
    mapping = *std::move(parsed);
  } else if (config.is_scalar()) {
    mapping = Value::Mapping({{"name", config}});
    mapping.set_origin(config.origin());
  } else if (config.is_list()) {
    return config.Expected(options_.key, "a name, or a mapping with a `name`");
  }
  const Value* name = mapping.Find("name");
  if (name != nullptr && !name->is_null()) return mapping;
  if (options_.default_plugin.empty()) {
    return config.Refusal(
        options_.key,
        absl::StrFormat("`name` is missing. The %s plugins are: %s.",
                        options_.name, absl::StrJoin(Names(), ", ")));
  }
  mapping.Set("name", Value::Text(options_.default_plugin));
  return mapping;
}

absl::StatusOr<size_t> FamilyBase::IndexOf(const Value& config) const {
  ABSL_ASSIGN_OR_RETURN(const Value mapping, AsMapping(config));
  const Value& name = *mapping.Find("name");
  if (!name.is_scalar()) return name.Expected(options_.key, "a plugin's name");
  for (size_t i = 0; i < plugins_.size(); ++i) {
    if (plugins_[i].name == name.text()) return i;
  }
  const std::vector<std::string> names = Names();
  return name.Refusal(
      options_.key,
      absl::StrFormat("unknown %s plugin '%s'. The known ones are: %s.%s",
                      options_.name, name.text(), absl::StrJoin(names, ", "),
                      DidYouMean(name.text(), names)));
}

absl::StatusOr<FamilyBase::Selection> FamilyBase::Select(
    const Value& config) const {
  ABSL_ASSIGN_OR_RETURN(const Value mapping, AsMapping(config));
  ABSL_ASSIGN_OR_RETURN(const size_t index, IndexOf(mapping));
  const PluginInfo& plugin = plugins_[index];
  std::shared_ptr<void> params = plugin.make_params();
  Value name;
  Fields fields;
  fields.Add("name", &name, "");
  plugin.declare(params.get(), fields);
  ABSL_RETURN_IF_ERROR(fields.Parse(mapping, Title(plugin)));
  if (const absl::Status valid = plugin.validate(params.get()); !valid.ok()) {
    return mapping.Refusal(Title(plugin), valid.message());
  }
  Value resolved = fields.Resolved();
  resolved.set_origin(config.origin());
  return Selection{index, std::move(params), std::move(resolved)};
}

absl::StatusOr<Value> FamilyBase::Resolve(const Value& config) const {
  ABSL_ASSIGN_OR_RETURN(Selection selected, Select(config));
  return std::move(selected.resolved);
}

absl::Status FamilyBase::CheckDevice(const Value& config,
                                     std::string_view device) const {
  ABSL_ASSIGN_OR_RETURN(const size_t index, IndexOf(config));
  const PluginInfo& plugin = plugins_[index];
  if (plugin.devices.empty() ||
      std::ranges::count(plugin.devices, device) > 0) {
    return absl::OkStatus();
  }
  return config.Refusal(
      Title(plugin),
      absl::StrFormat("runs only on %s, but the device is %s. Choose another "
                      "in %s.",
                      absl::StrJoin(plugin.devices, " or "), device,
                      options_.key));
}

}  // namespace temper::registry
