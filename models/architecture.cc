#include "models/architecture.h"

#include <string>

#include "models/decoder.h"
#include "models/decoder_config.h"

namespace temper::models {
namespace {

absl::StatusOr<at::ScalarType> StoredDtype(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(std::string name,
                        io::GetOr<std::string>(config, "torch_dtype", ""));
  ABSL_ASSIGN_OR_RETURN(name, io::GetOr(config, "dtype", name));
  if (name == "bfloat16") return at::kBFloat16;
  return name == "float16" ? at::kHalf : at::kFloat;
}

}  // namespace

absl::StatusOr<Architecture> ReadArchitecture(const io::Json& config,
                                              const Variant& variant) {
  ABSL_ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config));
  ABSL_ASSIGN_OR_RETURN(const at::ScalarType dtype, StoredDtype(config));
  return Architecture{
      .tree = DecoderTree(decoder, variant.head),
      .extra_modules = PredictionModules(decoder, variant.prediction_depths),
      .variant = variant,
      .vocab_size = decoder.vocab_size,
      .hidden_size = decoder.hidden_size,
      .max_positions = decoder.max_positions,
      .heads = decoder.heads,
      .key_heads = decoder.key_heads,
      .initializer_range = decoder.initializer_range,
      .stored_dtype = dtype,
      .build = [decoder, variant](const LayerFactory& make) {
        return BuildDecoder(decoder, variant.head, variant.prediction_depths,
                            make);
      }};
}

}  // namespace temper::models
