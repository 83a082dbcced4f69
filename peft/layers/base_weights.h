// Where the weights under an adapter come from: files, a seed, or either of
// them quantised. Nothing here reads a weight before its source is asked.

#ifndef TEMPER_PEFT_LAYERS_BASE_WEIGHTS_H_
#define TEMPER_PEFT_LAYERS_BASE_WEIGHTS_H_

#include <optional>
#include <string_view>
#include <vector>

#include "io/safetensors.h"
#include "models/architecture.h"
#include "models/parameter.h"
#include "peft/layers/block_scaled.h"
#include "peft/quantization.h"

namespace temper::peft {

// How a model's files quantise its matrices. At most one of the first three
// members is set.
struct StoredFormat {
  std::optional<FourBitSettings> four_bit;
  std::optional<Fp8Settings> fp8;
  // It applies to experts alone.
  bool mxfp4 = false;
  // Whether experts in FP8 or MXFP4 are decoded as they load, like all other
  // matrices in FP8. Only the CPU's matmul can read them as they are.
  bool decode_experts = false;

  // Whether `name` is a part of a quantised matrix, and no tensor of its own.
  bool IsCompanion(std::string_view name) const {
    return IsFourBitCompanion(name) || (fp8 && IsFp8Companion(name)) ||
           (mxfp4 && IsMxfp4Part(name));
  }
};

// Reads the `quantization_config` of a model's config.json, which gives the
// model the type `dtype`. Refuses other methods by name.
absl::StatusOr<StoredFormat> ReadStoredFormat(const io::Json& model_config,
                                              at::ScalarType dtype);

// Returns one weight of `files`. Refuses it if it is missing or misshapen.
// `stack` is set for a matrix of experts.
absl::StatusOr<models::Source> OpenWeight(
    const io::TensorFiles& files, const models::ParameterSpec& spec,
    const StoredFormat& format, const models::ExpertStack* stack = nullptr);

// Returns the weights of `modules` in `files`. Also refuses a tensor that no
// module explains. A `score` head may be missing: it is then left out.
absl::StatusOr<models::Sources> StoredWeights(
    const std::vector<models::Module>& modules, const io::TensorFiles& files,
    const StoredFormat& format = {});

// Returns sources that have the stored type and cannot be read, for planning.
models::Sources MetaWeights(const models::Architecture& architecture,
                            const StoredFormat& format = {});

// The name of the output head's matrix in int8, which a model uses if nothing
// changes the head. The original stays for embeddings and adapters.
inline constexpr char kInt8Head[] = "int8_head";

// Quantises the matrices that IsQuantizable names. Each is quantised whole
// when it is read, on `threads` threads. Experts in FP8 or MXFP4 stay so. A
// model that was stored in 4 bits is left alone: it may keep some matrices
// whole on purpose. int8 also adds kInt8Head, unless the head gives scores.
void QuantizeWeights(const models::ModuleTree& tree,
                     const Quantization& settings, int threads,
                     models::Sources& weights);

}  // namespace temper::peft

#endif  // TEMPER_PEFT_LAYERS_BASE_WEIGHTS_H_
