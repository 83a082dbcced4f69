// A decoder as a list of stages.

#ifndef TEMPER_MODELS_DECODER_H_
#define TEMPER_MODELS_DECODER_H_

#include "models/decoder_config.h"
#include "models/decoder_tree.h"
#include "models/stage.h"

namespace temper::models {

// Builds the model of DecoderTree(config, head) and PredictionModules(config,
// depths). It reads TokensName(0) to TokensName(depths).
Model BuildDecoder(const DecoderConfig& config, HeadKind head, int depths,
                   const LayerFactory& make);

}  // namespace temper::models

#endif  // TEMPER_MODELS_DECODER_H_
