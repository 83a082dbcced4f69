// A short cut for the lines of a manifest, which are most of its loading time.

#ifndef TEMPER_DATA_SPEECH_FLAT_JSON_H_
#define TEMPER_DATA_SPEECH_FLAT_JSON_H_

#include <optional>
#include <string_view>

#include "nlohmann/json.hpp"

namespace temper::data::speech {

// Returns what io::ParseJson would for a small object of plain decimals and of
// strings without escapes. Returns nothing for any other text, valid or not.
// Requires valid UTF-8.
std::optional<nlohmann::ordered_json> ParseFlatObject(std::string_view text);

}  // namespace temper::data::speech

#endif  // TEMPER_DATA_SPEECH_FLAT_JSON_H_
