#include "checkpoint/card_mark.h"

#include "absl/strings/str_cat.h"
#include "base/hash.h"
#include "io/file.h"

namespace temper::checkpoint {
namespace {

constexpr std::string_view kMark = "<!-- Temper model card, version 1, ";

}  // namespace

std::string WithCardMark(std::string_view card) {
  return absl::StrCat(card, kMark, Sha256(card).substr(0, 16), " -->\n");
}

bool IsOwnModelCard(const std::filesystem::path& file) {
  if (file.filename() != kModelCardFile) return false;
  const std::string text = io::ReadFile(file, 1 << 20).value_or("");
  return text == WithCardMark(text.substr(0, text.rfind(kMark)));
}

}  // namespace temper::checkpoint
