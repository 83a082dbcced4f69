// The tokens that a tokenizer puts around a single text, such as BOS.

#ifndef TEMPER_TOKENIZER_POST_PROCESSOR_H_
#define TEMPER_TOKENIZER_POST_PROCESSOR_H_

#include <cstdint>
#include <vector>

#include "base/status.h"
#include "io/json.h"

namespace temper::tokenizer {

struct PostProcessor {
  std::vector<int32_t> leading;
  std::vector<int32_t> closing;
};

// Takes the whole of tokenizer.json.
absl::StatusOr<PostProcessor> ParsePostProcessor(const io::Json& root);

// Refuses an id that is not below `vocab_size`: the model would have no row.
absl::Status CheckIds(const PostProcessor& processor, int32_t vocab_size);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_POST_PROCESSOR_H_
