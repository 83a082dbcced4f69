// Which tensors a GGUF file holds, what each is made from, and in which type.

#ifndef TEMPER_CHECKPOINT_GGUF_TENSOR_PLAN_H_
#define TEMPER_CHECKPOINT_GGUF_TENSOR_PLAN_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "io/gguf_writer.h"
#include "models/families/gguf.h"
#include "models/module_tree.h"

namespace temper::checkpoint {

struct GgufFileType {
  // The value of `gguf_type`.
  std::string_view name;
  // The value of `general.file_type`.
  int64_t number = 0;
  // The type of most matrices.
  io::GgufType usual = io::GgufType::kF32;
};

// Requires one of bf16, f16, q8_0 and q4_k_m.
const GgufFileType& FindGgufFileType(std::string_view name);

// Points into the tree and the layout.
struct PlannedTensor {
  io::GgufTensorSpec spec;
  const models::Module* module = nullptr;
  const models::GgufTarget* target = nullptr;
  // One parameter, or one for each expert.
  std::vector<const models::ParameterSpec*> parts;
};

// Refuses a parameter that has no place in `layout`. `tied` says whether the
// head still equals the embedding. The types are those of `llama-quantize`.
absl::StatusOr<std::vector<PlannedTensor>> PlanGgufTensors(
    const models::ModuleTree& tree, const models::GgufLayout& layout, bool tied,
    const GgufFileType& type);

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_GGUF_TENSOR_PLAN_H_
