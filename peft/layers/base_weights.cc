#include "peft/layers/base_weights.h"

#include <memory>
#include <string>
#include <utility>

#include "ATen/ops/empty.h"
#include "absl/strings/match.h"
#include "base/thread_pool.h"
#include "kernels/cpu/int8_matmul.h"
#include "nlohmann/json.hpp"

namespace temper::peft {
namespace {

using models::Module;
using models::ParameterSpec;
using models::Source;
using models::Sources;

constexpr std::string_view kTokenHead = "lm_head.weight";
constexpr std::string_view kScoreHead = "score.weight";

// `fill` writes all the bytes, whichever of them are asked for.
Source QuantizedSource(const kernels::Storage& storage,
                       std::function<absl::Status(uint8_t*)> fill) {
  const auto read = [storage, fill = std::move(fill)](
                        int64_t begin,
                        int64_t end) -> absl::StatusOr<at::Tensor> {
    const at::Tensor bytes = at::empty({storage.bytes()}, at::kByte);
    ABSL_RETURN_IF_ERROR(fill(bytes.data_ptr<uint8_t>()));
    return bytes.slice(0, begin, end);
  };
  return {.storage = storage, .read = read};
}

template <typename Format>
Source Quantized(const Source& plain, const ParameterSpec& spec,
                 const Format& format,
                 const std::shared_ptr<ThreadPool>& pool) {
  return QuantizedSource(
      kernels::StorageOf(format), [=](uint8_t* bytes) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(const auto matrix, plain.ReadWhole(spec));
        return At(spec.name, kernels::Quantize(format, plain.storage.type,
                                               matrix.data.const_data_ptr(),
                                               *pool, bytes));
      });
}

void AddInt8Head(const ParameterSpec& head,
                 const std::shared_ptr<ThreadPool>& pool, Sources& weights) {
  const Source& plain = weights.at(models::SourceName(weights, head));
  if (head.name == kScoreHead || plain.storage.quantized()) return;
  weights[kInt8Head] = Quantized(
      plain, head, kernels::Int8Format{head.shape[0], head.shape[1]}, pool);
}

// Some tied models store their matrix under the head's name alone.
ParameterSpec AsStored(const io::TensorFiles& files,
                       const std::vector<Module>& modules, ParameterSpec spec) {
  if (files.Find(spec.name) != nullptr) return spec;
  for (const Module& module : modules) {
    for (const ParameterSpec& twin : module.parameters) {
      if (twin.tied_to == spec.name && files.Find(twin.name) != nullptr) {
        return twin;
      }
    }
  }
  return spec;
}

// Some tied models store both names. Transformers unties them if they differ.
absl::Status CheckTiedCopy(const io::TensorFiles& files,
                           const ParameterSpec& spec) {
  const io::StoredTensor* copy = files.Find(spec.name);
  const io::StoredTensor* original = files.Find(spec.tied_to);
  if (copy == nullptr || original == nullptr) return absl::OkStatus();
  const bool same = copy->bytes == original->bytes;
  copy->ReleasePages();
  original->ReleasePages();
  if (same) return absl::OkStatus();
  return Refuse(
      "%s: %s differs from %s, but config.json ties them. Set "
      "tie_word_embeddings to false there.",
      copy->file->path().string(), spec.name, spec.tied_to);
}

absl::Status RefuseUnexplained(const io::TensorFiles& files,
                               const Sources& weights,
                               const StoredFormat& format) {
  for (const auto& [name, tensor] : files.tensors()) {
    // A head that is tied or replaced, and the RoPE buffers of old files.
    if (weights.contains(name) || name == kTokenHead ||
        name == "proj_out.weight" ||
        absl::EndsWith(name, "rotary_emb.inv_freq") ||
        format.IsCompanion(name)) {
      continue;
    }
    return Refuse(
        "%s: the config does not explain the tensor %s, so the two do not "
        "describe the same model.",
        tensor.file->path().string(), name);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StoredFormat> ReadStoredFormat(const io::Json& model_config,
                                              at::ScalarType dtype) {
  StoredFormat format;
  ABSL_ASSIGN_OR_RETURN(format.fp8, StoredFp8(model_config, dtype));
  const io::Json* config = io::Find(model_config, "quantization_config");
  const io::Json* method = config ? io::Find(*config, "quant_method") : nullptr;
  format.mxfp4 = method != nullptr && *method == "mxfp4";
  if (format.fp8 || format.mxfp4) return format;
  ABSL_ASSIGN_OR_RETURN(format.four_bit, StoredQuantization(model_config));
  return format;
}

absl::StatusOr<Source> OpenWeight(const io::TensorFiles& files,
                                  const ParameterSpec& spec,
                                  const StoredFormat& format,
                                  const models::ExpertStack* stack) {
  const bool decodes = stack == nullptr || format.decode_experts;
  if (format.mxfp4 && stack && files.Find(spec.name) == nullptr) {
    ABSL_ASSIGN_OR_RETURN(const Source codes,
                          Mxfp4Source(files, spec, stack->transposed));
    return decodes ? models::Decoded(codes, at::kBFloat16) : codes;
  }
  if (format.four_bit && spec.shape.size() == 2) {
    ABSL_ASSIGN_OR_RETURN(
        const std::optional<StoredFourBit> matrix,
        StoredFourBit::Find(files, spec, format.four_bit->rounding));
    if (matrix) {
      return QuantizedSource(kernels::StorageOf(matrix->format()),
                             [matrix](uint8_t* bytes) {
                               matrix->CopyTo(bytes);
                               return absl::OkStatus();
                             });
    }
  }
  ABSL_ASSIGN_OR_RETURN(const io::StoredTensor tensor, files.Get(spec.name));
  if (format.fp8 && tensor.dtype == io::Dtype::kF8E4M3) {
    ABSL_ASSIGN_OR_RETURN(const Source codes,
                          Fp8Source(files, spec, *format.fp8));
    return decodes ? models::Decoded(codes, format.fp8->dtype) : codes;
  }
  return models::StoredSource(tensor, spec);
}

absl::StatusOr<Sources> StoredWeights(const std::vector<Module>& modules,
                                      const io::TensorFiles& files,
                                      const StoredFormat& format) {
  Sources weights;
  for (const Module& module : modules) {
    for (const ParameterSpec& spec : module.parameters) {
      if (!spec.tied_to.empty()) {
        ABSL_RETURN_IF_ERROR(CheckTiedCopy(files, spec));
      } else if (spec.name != kScoreHead || files.Find(spec.name) != nullptr) {
        ABSL_ASSIGN_OR_RETURN(
            weights[spec.name],
            OpenWeight(files, AsStored(files, modules, spec), format,
                       module.kind == models::ModuleKind::kExperts
                           ? &module.stack
                           : nullptr));
      }
    }
  }
  ABSL_RETURN_IF_ERROR(RefuseUnexplained(files, weights, format));
  return weights;
}

Sources MetaWeights(const models::Architecture& architecture,
                    const StoredFormat& format) {
  Sources weights =
      architecture.InitialWeights(architecture.tree.modules, RandomKey(0));
  for (auto& [name, source] : weights) {
    source = {.storage = kernels::StorageOf(architecture.stored_dtype),
              .mapped = !format.fp8};
  }
  if (format.decode_experts || (!format.fp8 && !format.mxfp4)) return weights;
  for (const Module& module : architecture.tree.modules) {
    if (module.kind != models::ModuleKind::kExperts) continue;
    for (const ParameterSpec& spec : module.parameters) {
      weights[spec.name] = {
          .storage = kernels::StorageOf(
              format.fp8 ? Fp8Format(spec, *format.fp8)
                         : Mxfp4Format(spec, module.stack.transposed)),
          .mapped = true};
    }
  }
  return weights;
}

void QuantizeWeights(const models::ModuleTree& tree,
                     const Quantization& settings, int threads,
                     Sources& weights) {
  if (models::AnyQuantized(weights)) return;
  const auto pool = std::make_shared<ThreadPool>(threads);
  for (const Module& module : tree.modules) {
    if (module.path == tree.output_head &&
        std::holds_alternative<Int8Settings>(settings)) {
      AddInt8Head(module.parameters.front(), pool, weights);
    }
    if (!IsQuantizable(tree, module)) continue;
    for (const ParameterSpec& spec : module.parameters) {
      Source& weight = weights.at(spec.name);
      if (spec.shape.size() != 2 || weight.storage.quantized()) continue;
      const int64_t rows = spec.shape[0];
      const int64_t columns = spec.shape[1];
      const auto* four_bit = std::get_if<FourBitSettings>(&settings);
      weight = four_bit ? Quantized(weight, spec,
                                    four_bit->FormatOf(rows, columns), pool)
                        : Quantized(weight, spec,
                                    kernels::Int8Format{rows, columns}, pool);
    }
  }
}

}  // namespace temper::peft
