// What a DecodeCache holds for a model.

#ifndef TEMPER_MODELS_CACHE_SIZE_H_
#define TEMPER_MODELS_CACHE_SIZE_H_

#include <cstdint>

#include "models/model_spec.h"

namespace temper::models {

// Returns the bytes for one sequence of `tokens`. An activation has
// `element_bytes`.
int64_t CacheBytes(const ModelSpec& spec, int64_t tokens,
                   int64_t element_bytes);

}  // namespace temper::models

#endif  // TEMPER_MODELS_CACHE_SIZE_H_
