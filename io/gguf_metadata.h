// The keys of a GGUF file, as plain data.

#ifndef TEMPER_IO_GGUF_METADATA_H_
#define TEMPER_IO_GGUF_METADATA_H_

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace temper::io {

// An integer is stored in 32 bits without a sign, and a double as a float,
// which are the types that llama.cpp expects. Text may not hold a zero byte.
using GgufValue = std::variant<bool, int64_t, double, std::string,
                               std::vector<bool>, std::vector<int32_t>,
                               std::vector<float>, std::vector<std::string>>;

using GgufMetadata = std::map<std::string, GgufValue>;

}  // namespace temper::io

#endif  // TEMPER_IO_GGUF_METADATA_H_
