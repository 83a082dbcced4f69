#include "checkpoint/gguf/tensor_plan.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace temper::checkpoint {
namespace {

using io::GgufType;
using models::ModuleKind;

constexpr GgufFileType kFileTypes[] = {{"bf16", 32, GgufType::kBf16},
                                       {"f16", 1, GgufType::kF16},
                                       {"q8_0", 7, GgufType::kQ80},
                                       {"q4_k_m", 15, GgufType::kQ4K}};

struct Place {
  // -1 outside the layers.
  int64_t layer = -1;
  // As a key of GgufLayout::targets.
  std::string name;
};

Place PlaceOf(std::string_view parameter, const std::string& decoder) {
  absl::ConsumePrefix(&parameter, decoder + ".");
  const bool in_layer = absl::ConsumePrefix(&parameter, "layers.");
  Place place;
  std::vector<std::string_view> words;
  for (const std::string_view word : absl::StrSplit(parameter, '.')) {
    if (int64_t number = 0; !absl::SimpleAtoi(word, &number)) {
      words.push_back(word);
    } else if (in_layer && place.layer < 0) {
      place.layer = number;
    }
  }
  place.name = absl::StrJoin(words, ".");
  return place;
}

std::vector<int64_t> ShapeOf(const models::Module& module,
                             const models::ParameterSpec& parameter,
                             const models::GgufTarget& target) {
  std::vector<int64_t> shape = parameter.shape;
  if (shape.size() == 3) shape = {shape[0], shape[1] * shape[2]};
  if (module.stack.transposed) std::swap(shape[0], shape[1]);
  if (!target.rows.empty()) shape[0] = std::ssize(target.rows);
  if (!target.columns.empty()) shape[1] = std::ssize(target.columns);
  if (module.kind == ModuleKind::kExperts) {
    shape.insert(shape.begin(), module.stack.count);
  }
  return shape;
}

// The rest is small or sensitive, and llama.cpp needs some of it in fp32.
bool IsMatrix(const PlannedTensor& tensor) {
  const ModuleKind kind = tensor.module->kind;
  return tensor.spec.shape.size() >= 2 &&
         (kind == ModuleKind::kLinear || kind == ModuleKind::kEmbedding ||
          kind == ModuleKind::kExperts) &&
         !tensor.target->name.starts_with("ffn_gate_inp");
}

bool HoldsValues(const PlannedTensor& tensor) {
  return tensor.target->name == "attn_v.weight" ||
         tensor.target->name == "attn_qkv.weight";
}

// Gives each matrix its type in Q4_K_M. Some get more bits than the usual four.
class Mix {
 public:
  Mix(const std::vector<PlannedTensor>& tensors, int64_t layers)
      : layers_(layers),
        value_matrices_(std::ranges::count_if(tensors, HoldsValues)) {
    for (const PlannedTensor& tensor : tensors) {
      has_head_ |= tensor.spec.name == "output.weight";
      eight_experts_ |= tensor.module->stack.count == 8;
    }
  }

  // Takes the matrices in order.
  GgufType Next(const PlannedTensor& tensor, int64_t layer) {
    const std::string& name = tensor.target->name;
    if (name == "output.weight" ||
        (!has_head_ && name.ends_with("token_embd.weight"))) {
      return GgufType::kQ6K;
    }
    // Beside Mixtral's eight experts, more bits for attention cost little.
    if (eight_experts_) {
      if (name == "attn_output.weight") return GgufType::kQ5K;
      if (name == "attn_k.weight" || HoldsValues(tensor)) return GgufType::kQ80;
    }
    if (HoldsValues(tensor)) return ByDepth(values_seen_++, value_matrices_);
    if (name.starts_with("ffn_down")) return ByDepth(layer, layers_);
    return GgufType::kQ4K;
  }

 private:
  // More bits for the first and the last eighth, and for every third between.
  static GgufType ByDepth(int64_t index, int64_t count) {
    const bool more = index < count / 8 || index >= 7 * count / 8 ||
                      (index - count / 8) % 3 == 2;
    return more ? GgufType::kQ6K : GgufType::kQ4K;
  }

  int64_t layers_;
  int64_t value_matrices_;
  int64_t values_seen_ = 0;
  bool has_head_ = false;
  bool eight_experts_ = false;
};

// Falls back to a type with smaller blocks, and no fewer bits, until it fits.
GgufType Fitted(GgufType type, int64_t width) {
  if (width % io::BlockSize(type) == 0) return type;
  if (width % io::BlockSize(GgufType::kQ80) != 0) return GgufType::kF16;
  return type == GgufType::kQ4K ? GgufType::kQ50 : GgufType::kQ80;
}

void ChooseTypes(const models::GgufLayout& layout, GgufType usual,
                 std::vector<PlannedTensor>& tensors) {
  Mix mix(tensors, std::get<int64_t>(layout.keys.at("block_count")));
  for (PlannedTensor& tensor : tensors) {
    if (!IsMatrix(tensor)) continue;
    GgufType type = usual;
    if (usual == GgufType::kQ4K) {
      type =
          mix.Next(tensor, PlaceOf(tensor.parts[0]->name, layout.path).layer);
    }
    if (io::BlockSize(usual) > 1 &&
        tensor.spec.name == "per_layer_model_proj.weight") {
      type = GgufType::kF16;
    }
    tensor.spec.type = Fitted(type, tensor.spec.shape.back());
  }
}

}  // namespace

const GgufFileType& FindGgufFileType(std::string_view name) {
  const auto* found = std::ranges::find(kFileTypes, name, &GgufFileType::name);
  CHECK(found != std::end(kFileTypes)) << name;
  return *found;
}

absl::StatusOr<std::vector<PlannedTensor>> PlanGgufTensors(
    const models::ModuleTree& tree, const models::GgufLayout& layout, bool tied,
    const GgufFileType& type) {
  std::vector<PlannedTensor> tensors;
  std::map<std::string, size_t> indices;
  for (const models::Module& module : tree.modules) {
    if (module.path == tree.output_head && tied && !layout.needs_head) continue;
    for (const models::ParameterSpec& parameter : module.parameters) {
      const Place place = PlaceOf(parameter.name, layout.path);
      const auto targets = layout.targets.find(place.name);
      if (targets == layout.targets.end()) {
        return Refuse("llama.cpp's %s has no place for %s.",
                      layout.architecture, parameter.name);
      }
      for (const models::GgufTarget& target : targets->second) {
        const std::string name =
            place.layer < 0
                ? target.name
                : absl::StrCat("blk.", place.layer, ".", target.name);
        const auto [entry, is_new] = indices.emplace(name, tensors.size());
        if (is_new) {
          tensors.push_back(
              {{.name = name, .shape = ShapeOf(module, parameter, target)},
               &module,
               &target});
        }
        tensors[entry->second].parts.push_back(&parameter);
      }
    }
  }
  ChooseTypes(layout, type.usual, tensors);
  return tensors;
}

}  // namespace temper::checkpoint
