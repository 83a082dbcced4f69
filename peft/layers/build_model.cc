#include "peft/layers/build_model.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "models/experts_layer.h"
#include "peft/layers/base_weights.h"
#include "peft/layers/expert_lora.h"
#include "peft/layers/lora.h"
#include "peft/layers/token_rows.h"

namespace temper::peft {
namespace {

using models::Layer;
using models::Module;
using models::Parameter;
using models::ParameterSpec;
using models::Pass;
using models::Tape;

// Runs the base layer on all tokens, then each adapter on the tokens routed to
// it. A token gets the bits that its adapter alone would give.
class RoutedLayer final : public Layer {
 public:
  // An adapter that leaves this module alone has a null layer.
  RoutedLayer(std::unique_ptr<Layer> base,
              std::vector<std::unique_ptr<Layer>> adapted)
      : base_(std::move(base)), adapted_(std::move(adapted)) {}

  at::Tensor Forward(const Pass& pass, const at::Tensor& x, Tape* /*tape*/,
                     const at::Tensor& addend) override {
    const std::vector<int>& route = pass.adapters;
    const int64_t tokens = std::ssize(route);
    const int first = route.empty() ? -1 : route.front();
    if (std::ranges::count(route, first) == tokens) {
      return LayerOf(first).Forward(pass, x, nullptr, addend);
    }
    at::Tensor y = (*base_)(pass, x, nullptr);
    for (int64_t begin = 0, end = 0; begin < tokens; begin = end) {
      while (end < tokens && route[end] == route[begin]) ++end;
      // A norm over heads has several rows a token.
      const int64_t rows = x.size(0) / tokens;
      const auto own = [&](const at::Tensor& all) {
        return all.defined() ? all.slice(0, begin * rows, end * rows) : all;
      };
      Layer& layer = LayerOf(route[begin]);
      if (&layer == base_.get()) {
        if (addend.defined()) pass.kernels->Add(own(addend), own(y));
      } else if (layer.parameters().front() == base_->parameters().front()) {
        layer.ApplyAdapter(pass, own(x), own(addend), own(y));
      } else {
        own(y).copy_(layer.Forward(pass, own(x), nullptr, own(addend)));
      }
    }
    return y;
  }

  void Backward(const Pass& /*pass*/, const at::Tensor& /*x*/,
                const at::Tensor& /*d_y*/, Tape& /*tape*/,
                at::Tensor& /*d_x*/) override {
    LOG(FATAL) << "Routed adapters have no backward.";
  }

  std::vector<Parameter*> parameters() const override {
    std::vector<Parameter*> all = base_->parameters();
    for (const auto& layer : adapted_) {
      if (layer == nullptr) continue;
      for (Parameter* parameter : layer->parameters()) all.push_back(parameter);
    }
    return all;
  }

 private:
  Layer& LayerOf(int adapter) const {
    return adapter >= 0 && adapted_[adapter] ? *adapted_[adapter] : *base_;
  }

  const std::unique_ptr<Layer> base_;
  const std::vector<std::unique_ptr<Layer>> adapted_;
};

class LayerMaker {
 public:
  LayerMaker(const BuildSpec& build_spec, BuiltModel& built)
      : build_spec_(build_spec),
        head_(built.tree.output_head),
        table_(built.parameters) {}

  std::unique_ptr<Layer> Make(const Module& module) {
    std::vector<std::unique_ptr<Layer>> adapted;
    adapted.reserve(build_spec_.adapters.size());
    for (size_t i = 0; i < build_spec_.adapters.size(); ++i) {
      adapted.push_back(Adapted(module, i));
    }
    const auto first = std::ranges::find_if(
        adapted, [](const auto& layer) { return layer != nullptr; });
    if (first == adapted.end()) return Plain(module);
    if (!build_spec_.routed) return std::move(*first);
    return std::make_unique<RoutedLayer>(Plain(module), std::move(adapted));
  }

 private:
  std::unique_ptr<Layer> Plain(const Module& module) {
    if (module.kind == models::ModuleKind::kExperts) {
      return std::make_unique<models::ExpertsLayer>(module.stack,
                                                    AllBase(module));
    }
    const auto int8 = build_spec_.base.find(kInt8Head);
    Parameter* weight =
        module.path == head_ && int8 != build_spec_.base.end()
            ? FindOrAdd({kInt8Head, module.parameters.front().shape},
                        int8->second, /*trainable=*/false)
            : Base(module, 0);
    return models::MakePlainLayer(module, weight, Base(module, 1));
  }

  // Returns null if the adapter leaves the module alone.
  std::unique_ptr<Layer> Adapted(const Module& module, size_t adapter) {
    const AdapterPlan& plan = build_spec_.adapters[adapter].plan;
    if (const AdaptedModule* lora = plan.FindAdapted(module.path)) {
      if (module.kind == models::ModuleKind::kExperts) {
        std::vector<Parameter*> matrices = AllBase(module);
        Parameter* a = Own(adapter, lora->a);
        return MakeExpertLoraLayer(module, *lora, std::move(matrices), a,
                                   Own(adapter, lora->b));
      }
      return MakeLoraLayer(
          module, *lora,
          {.weight = FrozenWeight(module, adapter),
           .bias = Base(module, 1),
           .a = Own(adapter, lora->a),
           .b = Own(adapter, lora->b),
           .magnitude =
               lora->magnitude ? Own(adapter, *lora->magnitude) : nullptr});
    }
    if (const TokenRows* rows = plan.FindTokenRows(module.path)) {
      Parameter* weight = FrozenWeight(module, adapter);
      return MakeTokenRowsLayer(module, *rows, weight,
                                Own(adapter, rows->values));
    }
    const SavedModule* saved = plan.FindSaved(module.path);
    if (saved == nullptr) {
      Parameter* copy = BaseCopy(module, adapter);
      return copy ? models::MakePlainLayer(module, copy, nullptr) : nullptr;
    }
    const std::vector<SavedParameter>& copies = saved->parameters;
    Parameter* weight = Own(adapter, copies[0].tensor);
    return models::MakePlainLayer(
        module, weight,
        copies.size() > 1 ? Own(adapter, copies[1].tensor) : nullptr);
  }

  // Returns the module's weight (0) or its bias (1), which may be null.
  Parameter* Base(const Module& module, size_t index) {
    if (index >= module.parameters.size()) return nullptr;
    const ParameterSpec& spec = module.parameters[index];
    const std::string& name = models::SourceName(build_spec_.base, spec);
    const models::Source& source = build_spec_.base.at(name);
    const bool trains = build_spec_.trainable.contains(name);
    const bool decodes = trains && source.storage.is_block_scaled();
    Parameter* parameter = FindOrAdd(
        {name, spec.shape}, decodes ? models::AsFloat(source) : source, trains);
    if (spec.shape.size() > 1 && !parameter->source.storage.quantized()) {
      parameter->frozen_dtype = build_spec_.frozen_dtype;
    }
    return parameter;
  }

  std::vector<Parameter*> AllBase(const Module& module) {
    std::vector<Parameter*> all(module.parameters.size());
    for (size_t i = 0; i < all.size(); ++i) all[i] = Base(module, i);
    return all;
  }

  // Returns the adapter's copy of the module's weight, or null if it has none.
  Parameter* BaseCopy(const Module& module, size_t adapter) {
    const auto& copies = build_spec_.adapters[adapter].base_copies;
    const auto copy = copies.find(module.parameters.front().name);
    if (copy == copies.end()) return nullptr;
    Parameter* parameter = Own(adapter, copy->second);
    parameter->trainable = false;
    parameter->frozen_dtype = build_spec_.frozen_dtype;
    return parameter;
  }

  Parameter* FrozenWeight(const Module& module, size_t adapter) {
    Parameter* copy = BaseCopy(module, adapter);
    return copy ? copy : Base(module, 0);
  }

  Parameter* Own(size_t adapter, const AdapterTensor& tensor) {
    return FindOrAdd(
        {build_spec_.routed ? absl::StrCat(adapter, "/", tensor.name)
                            : tensor.name,
         tensor.shape},
        build_spec_.adapters[adapter].weights.at(tensor.name),
        build_spec_.train_adapter);
  }

  Parameter* FindOrAdd(ParameterSpec spec, const models::Source& source,
                       bool trainable) {
    Parameter* found = table_.Find(spec.name);
    return found ? found : table_.Add(std::move(spec), source, trainable);
  }

  const BuildSpec& build_spec_;
  const std::string head_;
  models::ParameterTable& table_;
};

}  // namespace

std::unique_ptr<BuiltModel> BuildModel(const models::Architecture& architecture,
                                       const BuildSpec& build_spec) {
  auto built = std::make_unique<BuiltModel>();
  models::ModuleTree& tree = built->tree = architecture.tree;
  std::ranges::copy(architecture.extra_modules,
                    std::back_inserter(tree.modules));
  std::map<std::string, const Module*> modules;
  for (const Module& module : tree.modules) modules[module.path] = &module;

  LayerMaker maker(build_spec, *built);
  std::map<std::string, std::vector<Parameter*>> used;
  built->model = architecture.build([&](const std::string& path) {
    std::unique_ptr<Layer> layer = maker.Make(*modules.at(path));
    used[path] = layer->parameters();
    return layer;
  });

  std::set<const Parameter*> listed;
  for (Module& module : tree.modules) {
    module.parameters.clear();
    for (const Parameter* parameter : used[module.path]) {
      if (listed.insert(parameter).second) {
        module.parameters.push_back(parameter->spec);
      }
    }
  }
  for (const Adapter& adapter : build_spec.adapters) {
    tree = MarkWrappers(std::move(tree), adapter.plan);
  }
  return built;
}

}  // namespace temper::peft
