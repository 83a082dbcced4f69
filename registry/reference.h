// Descriptions of keys and plugins, generated from their declarations.

#ifndef TEMPER_REGISTRY_REFERENCE_H_
#define TEMPER_REGISTRY_REFERENCE_H_

#include <string>

#include "absl/types/span.h"
#include "registry/family.h"
#include "registry/fields.h"

namespace temper::registry {

using FamilyList = absl::Span<const FamilyBase* const>;

// Plain text for a terminal: what `--help` and `trainer plugins` print.
std::string KeysText(absl::Span<const FieldInfo> keys);
std::string PluginsText(FamilyList families);

// A Markdown table of keys, and a `##` section for each family.
std::string KeysMarkdown(absl::Span<const FieldInfo> keys);
std::string PluginsMarkdown(FamilyList families);

// Returns a JSON Schema (draft 7) of a config file, for editors. Requires every
// family that a key names with PluginOf.
std::string JsonSchema(absl::Span<const FieldInfo> keys, FamilyList families);

}  // namespace temper::registry

#endif  // TEMPER_REGISTRY_REFERENCE_H_
