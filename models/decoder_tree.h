// The modules of a decoder.

#ifndef TEMPER_MODELS_DECODER_TREE_H_
#define TEMPER_MODELS_DECODER_TREE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "models/decoder_config.h"
#include "models/module_tree.h"

namespace temper::models {

enum class HeadKind : uint8_t {
  kTokens,  // `lm_head`: a logit for each token of the vocabulary.
  kScore,   // `score`: one number, as a sequence classifier has.
};

ModuleTree DecoderTree(const DecoderConfig& config, HeadKind head);

// Returns the modules that multi-token prediction adds: "mtp.0" and so on.
std::vector<Module> PredictionModules(const DecoderConfig& config, int depths);

}  // namespace temper::models

#endif  // TEMPER_MODELS_DECODER_TREE_H_
