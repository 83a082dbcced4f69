#include "tokenizer/gguf_vocabulary.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"
#include "tokenizer/components.h"
#include "tokenizer/tokenizer_json.h"

namespace temper::tokenizer {
namespace {

using io::Json;

// The values of `tokenizer.ggml.token_type`.
enum TokenType : uint8_t {
  kNormal = 1,
  kControl = 3,
  kUserDefined = 4,
  kUnused = 5,
  kByte = 6,
};

// Stands for a space in a vocabulary from SentencePiece.
constexpr std::string_view kSpace = "▁";

// Steps are named by these, or by the pattern that they split on.
constexpr std::string_view kByteLevelSplit = "ByteLevel with use_regex";
constexpr std::string_view kDigitSplit = R"(\p{N})";
constexpr std::string_view kLlama3Split =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct KnownSplit {
  // The value of `tokenizer.ggml.pre`.
  std::string_view name;
  // With " then " between steps.
  std::string_view steps;
  bool ignore_merges = false;
};

constexpr KnownSplit kSplits[] = {
    {"gpt-2", kByteLevelSplit},
    {"smollm", R"(\p{N} then ByteLevel with use_regex)"},
    {"llama-bpe", kLlama3Split, true},
    {"dbrx", kLlama3Split},
    {"qwen2",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"qwen35",
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {"tekken",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     true},
    {"gpt-4o",
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
};

// What the normaliser and the pre-tokeniser do.
struct Pipeline {
  bool byte_level = false;
  bool nfc = false;
  // Spaces become kSpace.
  bool marks_spaces = false;
  // kSpace is put before the first piece of text, and before each later one.
  bool prefix_first = false;
  bool prefix_later = false;
  // All other steps.
  std::vector<std::string> steps;
};

bool Is(const Json& spec, std::string_view key, const Json& value) {
  const Json* found = io::Find(spec, key);
  return found != nullptr && *found == value;
}

void AddSplit(const Json& spec, Pipeline& pipeline) {
  const Json& pattern = spec["pattern"];
  // Gemma splits on spaces once none is left.
  if (pipeline.marks_spaces && Is(pattern, "String", " ")) return;
  // The known patterns match every character, so there are no gaps to remove.
  const bool keeps_matches =
      Is(spec, "behavior", "Isolated") ||
      (Is(spec, "behavior", "Removed") && Is(spec, "invert", true) &&
       !Is(pattern, "Regex", kDigitSplit));
  const Json* regex = io::Find(pattern, "Regex");
  pipeline.steps.push_back(keeps_matches && regex != nullptr &&
                                   regex->is_string()
                               ? regex->get<std::string>()
                               : io::DumpJson(spec));
}

absl::Status AddStep(std::string_view type, const Json& spec,
                     Pipeline& pipeline) {
  if (type == "NFC") {
    pipeline.nfc = true;
  } else if (type == "Split") {
    AddSplit(spec, pipeline);
  } else if (type == "Digits" && Is(spec, "individual_digits", true)) {
    pipeline.steps.emplace_back(kDigitSplit);
  } else if (type == "ByteLevel" && Is(spec, "add_prefix_space", false)) {
    pipeline.byte_level = true;
    if (!Is(spec, "use_regex", false)) {
      pipeline.steps.emplace_back(kByteLevelSplit);
    }
  } else if (type == "Prepend" && Is(spec, "prepend", kSpace)) {
    pipeline.prefix_first = pipeline.prefix_later = true;
  } else if (type == "Replace" && Is(spec["pattern"], "String", " ") &&
             Is(spec, "content", kSpace)) {
    pipeline.marks_spaces = true;
  } else if (type == "Metaspace" && Is(spec, "replacement", kSpace) &&
             Is(spec, "split", false)) {
    ABSL_ASSIGN_OR_RETURN(const Metaspace metaspace, ParseMetaspace(spec));
    pipeline.marks_spaces = true;
    pipeline.prefix_first = metaspace.prefix;
    pipeline.prefix_later = metaspace.prefix && !metaspace.prefix_only_first;
  } else {
    pipeline.steps.push_back(io::DumpJson(spec));
  }
  return absl::OkStatus();
}

absl::StatusOr<Pipeline> ReadPipeline(const Json& root) {
  Pipeline pipeline;
  const auto add = [&](std::string_view type, const Json& spec) {
    return AddStep(type, spec, pipeline);
  };
  ABSL_RETURN_IF_ERROR(
      ForEachComponent(root, "normalizer", "normalizers", add));
  ABSL_RETURN_IF_ERROR(
      ForEachComponent(root, "pre_tokenizer", "pretokenizers", add));
  return pipeline;
}

class Builder {
 public:
  Builder(const Tokenizer& tokenizer, const GgufVocabularyOptions& options)
      : tokenizer_(tokenizer),
        options_(options),
        added_(tokenizer.AddedTokensAsJson()) {}

  absl::StatusOr<GgufVocabulary> Build(std::string_view tokenizer_json) {
    ABSL_ASSIGN_OR_RETURN(
        const Json root,
        ParseTokenizerJson(tokenizer_json, "tokenizer.json", tables_));
    ABSL_ASSIGN_OR_RETURN(pipeline_, ReadPipeline(root));
    ABSL_RETURN_IF_ERROR(ListTokens());
    ABSL_RETURN_IF_ERROR(SetBos());
    ABSL_RETURN_IF_ERROR(pipeline_.byte_level
                             ? SetByteLevel(root["model"])
                             : SetSentencePiece(root["model"]));
    ABSL_RETURN_IF_ERROR(CheckAddedTokens());
    SetStops();
    if (pipeline_.nfc) {
      result_.warnings.emplace_back(
          "llama.cpp does not normalise text to NFC, as this tokenizer does. "
          "Normalise any prompt that has combining characters.");
    }
    Key("tokens") = std::move(tokens_);
    Key("token_type") = std::move(types_);
    return std::move(result_);
  }

 private:
  io::GgufValue& Key(std::string_view name) {
    return result_.keys[absl::StrCat("tokenizer.ggml.", name)];
  }

  absl::Status ListTokens() {
    for (int32_t id = 0;
         id < std::max<int64_t>(options_.size, tokenizer_.vocab_size()); ++id) {
      const std::optional<std::string_view> text = tokenizer_.IdToToken(id);
      if (id >= options_.size) {
        // The model has no row for it, so training has never seen it.
        if (!text || !absl::StrContains(options_.sample_chat, *text)) continue;
        return Refuse(
            "the chat template prints %s, whose id is %d, but the model's "
            "vocab_size is %d.",
            *text, id, options_.size);
      }
      tokens_.push_back(text ? std::string(*text)
                             : absl::StrCat("[PAD", id, "]"));
      const bool is_byte = !pipeline_.byte_level && text && text->size() == 6 &&
                           text->starts_with("<0x") && text->ends_with('>');
      types_.push_back(!text ? kUnused : is_byte ? kByte : kNormal);
    }
    for (const Json& token : added_) {
      const int32_t id = token["id"];
      if (id >= options_.size || types_[id] == kByte) continue;
      // llama.cpp would print the marks of Gemma's runs of spaces as they are.
      if (pipeline_.marks_spaces && !tokenizer_.IsSpecial(id) &&
          id < std::ssize(tables_.tokens) &&
          absl::StrContains(tokens_[id], kSpace)) {
        continue;
      }
      types_[id] = tokenizer_.IsSkipped(id) ? kControl : kUserDefined;
    }
    return absl::OkStatus();
  }

  absl::Status SetBos() {
    const std::optional<int32_t> bos = tokenizer_.bos_id();
    if (bos) {
      Key("bos_token_id") = int64_t{*bos};
      ABSL_ASSIGN_OR_RETURN(const Encoding text,
                            tokenizer_.Encode("", {.post_process = true}));
      const bool text_has_it = !text.ids.empty() && text.ids.front() == *bos;
      result_.adds_bos =
          text_has_it && options_.sample_chat.starts_with(
                             tokenizer_.IdToToken(*bos).value_or(""));
      if (text_has_it && !result_.adds_bos) {
        result_.warnings.emplace_back(
            "the chat template prints no BOS, so llama.cpp will add none. "
            "Start a raw prompt with it yourself.");
      }
    }
    Key("add_bos_token") = result_.adds_bos;
    Key("add_eos_token") = false;
    return absl::OkStatus();
  }

  absl::Status SetByteLevel(const Json& model) {
    const std::string steps = absl::StrJoin(pipeline_.steps, " then ");
    const bool ignore_merges = Is(model, "ignore_merges", true);
    const auto* known =
        std::ranges::find_if(kSplits, [&](const KnownSplit& split) {
          // These two vocabularies come from tiktoken, where merging a token's
          // bytes gives that token, so the setting changes nothing.
          const bool either = split.name == "gpt-4o" || split.name == "tekken";
          return split.steps == steps &&
                 (either || split.ignore_merges == ignore_merges);
        });
    if (known == std::end(kSplits) || pipeline_.marks_spaces ||
        pipeline_.prefix_first) {
      return Refuse("llama.cpp has no pre-tokenizer that splits text by %s%s.",
                    steps, ignore_merges ? ", with ignore_merges" : "");
    }
    Key("model") = std::string("gpt2");
    Key("pre") = std::string(known->name);
    SetMerges();
    return absl::OkStatus();
  }

  void SetMerges() {
    std::vector<std::string> merges;
    merges.reserve(tables_.merges.size());
    for (const BpeTables::Merge& merge : tables_.merges) {
      merges.push_back(std::string(merge.token).insert(merge.left_size, " "));
    }
    Key("merges") = std::move(merges);
  }

  absl::Status SetSentencePiece(const Json& model) {
    if (!pipeline_.steps.empty()) {
      return Refuse("llama.cpp has no pre-tokenizer that splits text by %s.",
                    absl::StrJoin(pipeline_.steps, " then "));
    }
    if (!pipeline_.marks_spaces || !Is(model, "byte_fallback", true) ||
        Is(model, "ignore_merges", true) ||
        std::ranges::count(types_, kByte) != 256) {
      return Refuse(
          "llama.cpp needs a vocabulary that is byte-level, or else is "
          "SentencePiece's, with byte_fallback and without ignore_merges.");
    }
    // llama.cpp treats the first piece of text like those after a token.
    const bool chat_starts_with_token =
        std::ranges::any_of(added_, [&](const Json& token) {
          return options_.sample_chat.starts_with(
              token["content"].get_ref<const std::string&>());
        });
    const bool prefix = chat_starts_with_token ? pipeline_.prefix_later
                                               : pipeline_.prefix_first;
    if (pipeline_.prefix_first != pipeline_.prefix_later) {
      if (prefix) {
        return Refuse(
            "prepend_scheme is first, which llama.cpp can follow only if the "
            "chat template starts with a special token.");
      }
      result_.warnings.emplace_back(
          "the tokenizer puts a space before a raw prompt, and llama.cpp will "
          "not. Start a raw prompt with one yourself. Chats are not affected.");
    }
    Key("add_space_prefix") = prefix;
    if (options_.gemma4 && !prefix && result_.adds_bos) {
      Key("model") = std::string("gemma4");
      Key("scores") = std::vector<float>(tokens_.size());
      SetMerges();
      return absl::OkStatus();
    }
    Key("model") = std::string("llama");
    Key("pre") = std::string("default");
    return SetScores();
  }

  // llama.cpp joins any two neighbours that make a token, the best score first.
  // That equals the merges if each such pair is one of them.
  absl::Status SetScores() {
    constexpr float kNever = -1e9;
    std::vector<float> scores(tokens_.size(), kNever);
    absl::flat_hash_set<std::pair<int32_t, size_t>> merged;
    for (size_t rank = tables_.merges.size(); rank-- > 0;) {
      const BpeTables::Merge& merge = tables_.merges[rank];
      const int32_t id = tokenizer_.TokenToId(merge.token).value_or(-1);
      if (id < 0 || id >= options_.size) continue;
      scores[id] = -static_cast<float>(rank);
      merged.emplace(id, merge.left_size);
    }
    const auto is_normal = [&](std::string_view text) {
      const auto id = tokenizer_.TokenToId(text);
      return id && *id < options_.size && types_[*id] == kNormal;
    };
    for (int32_t id = 0; id < options_.size; ++id) {
      const std::string_view token = tokens_[id];
      for (size_t cut = 1; types_[id] == kNormal && cut < token.size(); ++cut) {
        if (!merged.contains(std::pair(id, cut)) &&
            is_normal(token.substr(0, cut)) && is_normal(token.substr(cut))) {
          return Refuse(
              "llama.cpp would join '%s' and '%s', for which the tokenizer has "
              "no merge.",
              token.substr(0, cut), token.substr(cut));
        }
      }
    }
    Key("scores") = std::move(scores);
    return absl::OkStatus();
  }

  // Whether the sample has white space just before or just after `token`.
  bool HasSpaceBeside(std::string_view token, bool after) const {
    const std::string& chat = options_.sample_chat;
    for (size_t at = chat.find(token); at != std::string::npos;
         at = chat.find(token, at + 1)) {
      const size_t beside = after ? at + token.size() : at - 1;
      if (beside < chat.size() && absl::ascii_isspace(chat[beside]))
        return true;
    }
    return false;
  }

  absl::Status CheckAddedTokens() {
    // llama.cpp looks these up when it strips as Phi-3 does.
    const bool like_phi3 = std::ranges::all_of(
        std::initializer_list<std::string_view>{"<unk>", "<s>", "</s>",
                                                "<|endoftext|>"},
        [&](std::string_view token) {
          return tokenizer_.TokenToId(token).has_value();
        });
    for (const Json& token : added_) {
      const std::string& text = token["content"].get_ref<const std::string&>();
      const bool left =
          Is(token, "lstrip", true) && HasSpaceBeside(text, false);
      const bool right =
          Is(token, "rstrip", true) && HasSpaceBeside(text, true);
      result_.strips_as_phi3 |= right;
      if (left || (right && !like_phi3)) {
        return Refuse(
            "%s has %s, which llama.cpp ignores, and the chat template prints "
            "white space beside it.",
            text, left ? "lstrip" : "rstrip");
      }
    }
    return absl::OkStatus();
  }

  // llama.cpp stops at each of three tokens. A template sees the first as
  // `eos_token`.
  void SetStops() {
    std::vector<int32_t> stops = options_.stop_tokens;
    if (const auto eos = tokenizer_.eos_id()) {
      std::erase(stops, *eos);
      stops.insert(stops.begin(), *eos);
    }
    if (stops.empty()) return;
    // The end of a turn comes last, and matters most.
    std::reverse(stops.begin() + 1, stops.end());
    constexpr std::string_view kKeys[] = {"eos_token_id", "eot_token_id",
                                          "eom_token_id"};
    for (size_t i = 0; i < stops.size(); ++i) {
      if (i < std::size(kKeys)) {
        Key(kKeys[i]) = int64_t{stops[i]};
        continue;
      }
      result_.warnings.push_back(absl::StrCat(
          "GGUF has room for three stop tokens, so llama.cpp may not stop at ",
          tokenizer_.IdToToken(stops[i]).value_or(""), "."));
    }
    // Ollama reads this list.
    Key("eos_token_ids") = stops;
    // llama.cpp would otherwise take an ordinary token for BOS.
    if (!tokenizer_.bos_id()) Key("bos_token_id") = int64_t{stops[0]};
  }

  const Tokenizer& tokenizer_;
  const GgufVocabularyOptions& options_;
  const Json added_;
  BpeTables tables_;
  Pipeline pipeline_;
  std::vector<std::string> tokens_;
  std::vector<int32_t> types_;
  GgufVocabulary result_;
};

}  // namespace

absl::StatusOr<GgufVocabulary> MakeGgufVocabulary(
    const Tokenizer& tokenizer, std::string_view tokenizer_json,
    const GgufVocabularyOptions& options) {
  return Builder(tokenizer, options).Build(tokenizer_json);
}

}  // namespace temper::tokenizer
