// Layers with a low-rank update: LoRA and DoRA, on projections and embeddings.

#ifndef TEMPER_PEFT_LAYERS_LORA_H_
#define TEMPER_PEFT_LAYERS_LORA_H_

#include <memory>

#include "models/layer.h"
#include "peft/adapter_plan.h"

namespace temper::peft {

// `weight` and `bias` are the frozen base's. `bias` may be null, and
// `magnitude` is null except with DoRA.
struct LoraParameters {
  models::Parameter* weight = nullptr;
  models::Parameter* bias = nullptr;
  models::Parameter* a = nullptr;
  models::Parameter* b = nullptr;
  models::Parameter* magnitude = nullptr;
};

std::unique_ptr<models::Layer> MakeLoraLayer(const models::Module& module,
                                             const AdaptedModule& adapted,
                                             const LoraParameters& parameters);

// Returns W + scale * B A in fp32, as [out, in] also for an embedding.
at::Tensor UpdatedWeight(kernels::Kernels& kernels,
                         const AdaptedModule& adapted,
                         const kernels::Matrix& weight, const at::Tensor& a,
                         const at::Tensor& b);

// Returns the Euclidean norm of each row.
at::Tensor RowNorms(kernels::Kernels& kernels, const at::Tensor& matrix);

}  // namespace temper::peft

#endif  // TEMPER_PEFT_LAYERS_LORA_H_
