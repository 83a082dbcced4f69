// Whisper's config.json, and the modules that it describes.

#ifndef TEMPER_MODELS_WHISPER_CONFIG_H_
#define TEMPER_MODELS_WHISPER_CONFIG_H_

#include <cstdint>
#include <string>

#include "base/status.h"
#include "io/json.h"
#include "models/module_tree.h"

namespace temper::models::whisper {

// The encoder or the decoder.
struct Half {
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t inner_size = 0;
  int64_t positions = 0;
};

struct Config {
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t mel_bins = 0;
  Half encoder;
  Half decoder;
  int64_t pad_token_id = -1;
  double init_std = 0;
  bool tied = true;
  // A key that is set, that acts only in training and that is not implemented,
  // such as "dropout". Empty if there is none.
  std::string unsupported_in_training;
};

bool IsWhisper(const io::Json& config);

// Refusals name the key; add the file with At.
absl::StatusOr<Config> ReadConfig(const io::Json& config);

ModuleTree Tree(const Config& config);

}  // namespace temper::models::whisper

#endif  // TEMPER_MODELS_WHISPER_CONFIG_H_
