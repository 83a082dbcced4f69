#include "models/architecture.h"

#include <string>

#include "models/decoder.h"
#include "models/decoder_config.h"
#include "models/whisper/model.h"

namespace temper::models {
namespace {

absl::StatusOr<at::ScalarType> StoredDtype(const io::Json& config) {
  ABSL_ASSIGN_OR_RETURN(std::string name,
                        io::GetOr<std::string>(config, "torch_dtype", ""));
  ABSL_ASSIGN_OR_RETURN(name, io::GetOr(config, "dtype", name));
  if (name == "bfloat16") return at::kBFloat16;
  return name == "float16" ? at::kHalf : at::kFloat;
}

absl::StatusOr<Architecture> ReadWhisper(const io::Json& config,
                                         const Variant& variant,
                                         at::ScalarType dtype) {
  if (variant.head != HeadKind::kTokens || variant.prediction_depths > 0) {
    return Refuse(
        "Whisper can neither score sequences nor predict several tokens.");
  }
  ABSL_ASSIGN_OR_RETURN(const whisper::Config read,
                        whisper::ReadConfig(config));
  return Architecture{.tree = whisper::Tree(read),
                      // Sinusoids.
                      .fixed = {"model.encoder.embed_positions.weight"},
                      .vocab_size = read.vocab_size,
                      .hidden_size = read.hidden_size,
                      .max_positions = read.decoder.positions,
                      .heads = read.decoder.heads,
                      .key_heads = read.decoder.heads,
                      .initializer_range = read.init_std,
                      .stored_dtype = dtype,
                      .build = [read](const LayerFactory& make) {
                        return whisper::Build(read, make);
                      }};
}

}  // namespace

absl::StatusOr<Architecture> ReadArchitecture(const io::Json& config,
                                              const Variant& variant) {
  ABSL_ASSIGN_OR_RETURN(const at::ScalarType dtype, StoredDtype(config));
  if (whisper::IsWhisper(config)) return ReadWhisper(config, variant, dtype);
  ABSL_ASSIGN_OR_RETURN(const DecoderConfig decoder, ReadDecoderConfig(config));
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
