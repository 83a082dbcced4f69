#include "peft/freeze.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/dotted_path.h"
#include "peft/module_names.h"
#include "peft/problems.h"

namespace temper::peft {
namespace {

using models::Module;
using models::ModuleTree;
using Paths = std::vector<std::string>;

bool IsWithinAny(std::string_view path, const Paths& ancestors) {
  return std::ranges::any_of(ancestors, [&](const std::string& ancestor) {
    return IsWithin(path, ancestor);
  });
}

Paths Layers(const ModuleTree& tree) {
  Paths layers;
  for (const Module& module : tree.modules) {
    if (std::ranges::count(tree.layer_classes, module.class_name) > 0) {
      layers.push_back(module.path);
    }
  }
  return layers;
}

// Returns the last `count` layers of each stack, or the first -`count`.
Paths ChosenLayers(const Paths& layers, int64_t count) {
  std::map<std::string_view, Paths> stacks;
  for (const std::string& layer : layers) {
    stacks[ParentPath(layer)].push_back(layer);
  }
  Paths chosen;
  for (const auto& [parent, stack] : stacks) {
    const int64_t size = std::ssize(stack);
    const int64_t taken = std::clamp(count, -size, size);
    chosen.insert(chosen.end(), stack.begin() + (taken > 0 ? size - taken : 0),
                  stack.begin() + (taken > 0 ? size : -taken));
  }
  return chosen;
}

// Returns the paths of what trains in the layers.
Paths InLayers(const ModuleTree& tree, const Paths& layers,
               const FreezeParams& params, Problems& problems) {
  Paths children = {"all"};
  for (const Module& module : tree.modules) {
    if (std::ranges::count(layers, ParentPath(module.path)) > 0) {
      children.emplace_back(LeafName(module.path));
    }
  }
  const Paths chosen = ChosenLayers(layers, params.freeze_trainable_layers);
  Paths paths;
  for (const std::string& name : SplitNames(params.freeze_trainable_modules)) {
    if (std::ranges::count(children, name) == 0) {
      problems.Add(Refuse(
          "freeze_trainable_modules: '%s' is not a direct part of a layer.%s",
          name, SuggestName(name, children)));
    }
    for (const std::string& layer : chosen) {
      paths.push_back(name == "all" ? layer : absl::StrCat(layer, ".", name));
    }
  }
  return paths;
}

// Returns the paths of what trains outside the layers.
Paths Extras(const ModuleTree& tree, const Paths& layers,
             const FreezeParams& params, Problems& problems) {
  Paths owners;
  Paths choices;
  for (const Module& module : tree.modules) {
    if (module.parameters.empty() || IsWithinAny(module.path, layers)) continue;
    owners.push_back(module.path);
    choices.emplace_back(LeafName(module.path));
  }
  Paths paths;
  for (const std::string& name : SplitNames(params.freeze_extra_modules)) {
    const size_t before = paths.size();
    for (const std::string& owner : owners) {
      if (HasName(owner, name)) paths.push_back(owner);
    }
    if (paths.size() > before) continue;
    problems.Add(Refuse(
        "freeze_extra_modules: '%s' has no parameter outside the layers.%s",
        name, SuggestName(name, choices)));
  }
  return paths;
}

}  // namespace

void FreezeParams::Declare(registry::Fields& fields) {
  fields.Add("freeze_trainable_layers", &freeze_trainable_layers,
             "Trains the last so many layers or, if negative, the first.");
  fields.Add("freeze_trainable_modules", &freeze_trainable_modules,
             "What trains in those layers: `all`, or parts such as `mlp` and "
             "`self_attn`.");
  fields.Add("freeze_extra_modules", &freeze_extra_modules,
             "What trains outside the layers, such as `embed_tokens`, `norm` "
             "and `lm_head`. A tied head and its embedding train together.");
  fields.Inert("cast_trainable_params_to_fp32", "true",
               "Trained weights are always fp32.");
}

absl::StatusOr<std::vector<std::string>> TrainableParameters(
    const ModuleTree& tree, const FreezeParams& params) {
  const Paths layers = Layers(tree);
  Problems problems;
  const Paths inside = InLayers(tree, layers, params, problems);
  const Paths outside = Extras(tree, layers, params, problems);
  ABSL_RETURN_IF_ERROR(problems.status());

  std::set<std::string_view> trained;
  for (const Module& module : tree.modules) {
    if (!IsWithinAny(module.path, inside) &&
        std::ranges::count(outside, module.path) == 0) {
      continue;
    }
    for (const models::ParameterSpec& parameter : module.parameters) {
      trained.insert(parameter.tied_to.empty() ? parameter.name
                                               : parameter.tied_to);
    }
  }
  std::vector<std::string> names;
  for (const Module& module : tree.modules) {
    for (const models::ParameterSpec& parameter : module.parameters) {
      if (trained.contains(parameter.name)) names.push_back(parameter.name);
    }
  }
  if (names.empty()) {
    return Refuse(
        "the freeze plugin leaves nothing to train. Set "
        "freeze_trainable_layers or freeze_extra_modules.");
  }
  return names;
}

}  // namespace temper::peft
