// Tells a README.md that Temper wrote, and that nobody has edited, from others.

#ifndef TEMPER_CHECKPOINT_CARD_MARK_H_
#define TEMPER_CHECKPOINT_CARD_MARK_H_

#include <filesystem>
#include <string>
#include <string_view>

namespace temper::checkpoint {

inline constexpr std::string_view kModelCardFile = "README.md";

// Returns `card` with a last line that holds its checksum.
std::string WithCardMark(std::string_view card);

bool IsOwnModelCard(const std::filesystem::path& file);

}  // namespace temper::checkpoint

#endif  // TEMPER_CHECKPOINT_CARD_MARK_H_
