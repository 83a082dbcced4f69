#include "tokenizer/decoder.h"

#include <charconv>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tokenizer/components.h"
#include "tokenizer/unicode.h"

namespace temper::tokenizer {
namespace {

using Tokens = Decoder::Tokens;

std::optional<char> FallbackByte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') {
    return std::nullopt;
  }
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) {
    return std::nullopt;
  }
  return static_cast<char>(byte);
}

void Fuse(Tokens& tokens) { tokens = {absl::StrJoin(tokens, "")}; }

void JoinWithSpaces(Tokens& tokens) { tokens = {absl::StrJoin(tokens, " ")}; }

void DecodeByteLevel(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) {
    bytes += BytesOfSpelling(token).value_or(token);
  }
  tokens = {RepairUtf8(bytes)};
}

// A run of bytes that is not UTF-8 as a whole gives U+FFFD for each of them.
void DecodeFallbackBytes(Tokens& tokens) {
  Tokens decoded;
  std::string run;
  const auto end_run = [&] {
    if (ValidUtf8Prefix(run) < run.size()) {
      decoded.insert(decoded.end(), run.size(),
                     std::string(kReplacementCharacter));
    } else if (!run.empty()) {
      decoded.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = FallbackByte(token)) {
      run += *byte;
    } else {
      end_run();
      decoded.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(decoded);
}

absl::StatusOr<Decoder::Step> ReplaceStep(const io::Json& spec) {
  ABSL_ASSIGN_OR_RETURN(const Replacement replacement, ParseReplacement(spec));
  return [replacement](Tokens& tokens) {
    for (std::string& token : tokens) {
      absl::StrReplaceAll({{replacement.from, replacement.to}}, &token);
    }
  };
}

absl::StatusOr<Decoder::Step> StripStep(const io::Json& spec) {
  ABSL_ASSIGN_OR_RETURN(const auto prefix,
                        io::Get<std::string>(spec, "content"));
  ABSL_ASSIGN_OR_RETURN(const int start, io::Get<int>(spec, "start"));
  ABSL_ASSIGN_OR_RETURN(const int stop, io::Get<int>(spec, "stop"));
  if (start > 1 || stop != 0) {
    return Refuse("Strip supports start 0 or 1 and stop 0, not %d and %d",
                  start, stop);
  }
  return [prefix, start](Tokens& tokens) {
    for (std::string& token : tokens) {
      if (start == 1 && token.starts_with(prefix))
        token.erase(0, prefix.size());
    }
  };
}

absl::StatusOr<Decoder::Step> MetaspaceStep(const io::Json& spec) {
  ABSL_ASSIGN_OR_RETURN(const Metaspace metaspace, ParseMetaspace(spec));
  return [metaspace](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const char* space = i == 0 && metaspace.prefix ? "" : " ";
      absl::StrReplaceAll({{metaspace.marker, space}}, &tokens[i]);
    }
  };
}

absl::StatusOr<Decoder::Step> MakeStep(std::string_view type,
                                       const io::Json& spec) {
  if (type == "ByteFallback") return Decoder::Step(DecodeFallbackBytes);
  if (type == "ByteLevel") return Decoder::Step(DecodeByteLevel);
  if (type == "Fuse") return Decoder::Step(Fuse);
  if (type == "Metaspace") return MetaspaceStep(spec);
  if (type == "Replace") return ReplaceStep(spec);
  if (type == "Strip") return StripStep(spec);
  return UnsupportedType(
      type, "ByteFallback, ByteLevel, Fuse, Metaspace, Replace and Strip");
}

}  // namespace

absl::StatusOr<Decoder> Decoder::Create(const io::Json& root) {
  Decoder decoder;
  if (io::Find(root, "decoder") == nullptr) decoder.steps_ = {JoinWithSpaces};
  const auto add = [&](std::string_view type,
                       const io::Json& spec) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(decoder.steps_.emplace_back(), MakeStep(type, spec));
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(ForEachComponent(root, "decoder", "decoders", add));
  return decoder;
}

std::string Decoder::Decode(Tokens tokens) const {
  for (const Step& step : steps_) step(tokens);
  return absl::StrJoin(tokens, "");
}

bool IsFallbackByte(std::string_view token) {
  return FallbackByte(token).has_value();
}

}  // namespace temper::tokenizer
