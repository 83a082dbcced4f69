// A place in a text.

#ifndef TEMPER_TOKENIZER_BYTE_RANGE_H_
#define TEMPER_TOKENIZER_BYTE_RANGE_H_

#include <cstddef>

namespace temper::tokenizer {

// A half-open range of the bytes of a text.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  friend bool operator==(const ByteRange&, const ByteRange&) = default;
};

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_BYTE_RANGE_H_
