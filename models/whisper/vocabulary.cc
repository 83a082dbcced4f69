#include "models/whisper/vocabulary.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"

namespace temper::models::whisper {
namespace {

// Whisper's code for each language, then the language's other names.
constexpr std::string_view kLanguages =
    "af=afrikaans,am=amharic,ar=arabic,as=assamese,az=azerbaijani,ba=bashkir,"
    "be=belarusian,bg=bulgarian,bn=bengali,bo=tibetan,br=breton,bs=bosnian,"
    "ca=catalan=valencian,cs=czech,cy=welsh,da=danish,de=german,el=greek,"
    "en=english,es=spanish=castilian,et=estonian,eu=basque,fa=persian,"
    "fi=finnish,fo=faroese,fr=french,gl=galician,gu=gujarati,ha=hausa,"
    "haw=hawaiian,he=hebrew=iw,hi=hindi,hr=croatian,ht=haitian creole=haitian,"
    "hu=hungarian,hy=armenian,id=indonesian,is=icelandic,it=italian,"
    "ja=japanese,jw=javanese=jv,ka=georgian,kk=kazakh,km=khmer,kn=kannada,"
    "ko=korean,la=latin,lb=luxembourgish=letzeburgesch,ln=lingala,lo=lao,"
    "lt=lithuanian,lv=latvian,mg=malagasy,mi=maori,mk=macedonian,ml=malayalam,"
    "mn=mongolian,mr=marathi,ms=malay,mt=maltese,my=myanmar=burmese,ne=nepali,"
    "nl=dutch=flemish,nn=nynorsk,no=norwegian=nb,oc=occitan,"
    "pa=punjabi=panjabi,pl=polish,ps=pashto=pushto,pt=portuguese,"
    "ro=romanian=moldavian=moldovan,ru=russian,sa=sanskrit,sd=sindhi,"
    "si=sinhala=sinhalese,sk=slovak,sl=slovenian,sn=shona,so=somali,"
    "sq=albanian,sr=serbian,su=sundanese,sv=swedish,sw=swahili,ta=tamil,"
    "te=telugu,tg=tajik,th=thai,tk=turkmen,tl=tagalog=fil,tr=turkish,tt=tatar,"
    "uk=ukrainian,ur=urdu,uz=uzbek,vi=vietnamese,yi=yiddish,yo=yoruba,"
    "yue=cantonese,zh=chinese=mandarin=cmn";

// The English-only models have one token fewer, although their tokenizers list
// the languages too.
constexpr int64_t kEnglishOnlyVocabSize = 51864;

const absl::flat_hash_map<std::string_view, std::string_view>& CodesByName() {
  static const auto* const kCodes = [] {
    auto* codes = new absl::flat_hash_map<std::string_view, std::string_view>;
    for (const std::string_view entry : absl::StrSplit(kLanguages, ',')) {
      const std::vector<std::string_view> names = absl::StrSplit(entry, '=');
      for (const std::string_view name : names) (*codes)[name] = names.front();
    }
    return codes;
  }();
  return *kCodes;
}

absl::StatusOr<std::vector<int32_t>> ReadTokens(const io::Json& generation,
                                                std::string_view key,
                                                int64_t vocab_size) {
  ABSL_ASSIGN_OR_RETURN(std::vector<int> tokens,
                        io::GetOr<std::vector<int>>(generation, key, {}));
  // As in Transformers, an id that the model lacks suppresses nothing.
  std::erase_if(tokens,
                [&](int token) { return token < 0 || token >= vocab_size; });
  return tokens;
}

}  // namespace

absl::StatusOr<Vocabulary> Vocabulary::Create(tokenizer::Tokenizer tokenizer,
                                              const io::Json& generation,
                                              int64_t vocab_size) {
  if (tokenizer.vocab_size() > vocab_size) {
    return Refuse("The tokenizer has %d tokens, but the model has only %d.",
                  tokenizer.vocab_size(), vocab_size);
  }
  Vocabulary v(std::move(tokenizer));
  ABSL_ASSIGN_OR_RETURN(v.start_, v.Special("startoftranscript"));
  ABSL_ASSIGN_OR_RETURN(v.end_, v.Special("endoftext"));
  ABSL_ASSIGN_OR_RETURN(v.no_timestamps_, v.Special("notimestamps"));
  ABSL_ASSIGN_OR_RETURN(v.suppressed_,
                        ReadTokens(generation, "suppress_tokens", vocab_size));
  ABSL_ASSIGN_OR_RETURN(
      v.suppressed_first_,
      ReadTokens(generation, "begin_suppress_tokens", vocab_size));
  ABSL_ASSIGN_OR_RETURN(const bool multilingual,
                        io::GetOr(generation, "is_multilingual",
                                  vocab_size != kEnglishOnlyVocabSize));
  if (!multilingual) return v;
  for (const auto& [name, code] : CodesByName()) {
    if (const auto token = v.Special(code); token.ok())
      v.languages_[std::string(code)] = *token;
  }
  return v;
}

absl::StatusOr<int32_t> Vocabulary::Special(std::string_view name) const {
  if (const auto id = tokenizer_.TokenToId(absl::StrCat("<|", name, "|>")))
    return *id;
  return Refuse("The tokenizer has no token <|%s|>, so it is not Whisper's.",
                name);
}

absl::StatusOr<std::string> Vocabulary::LanguageCode(
    std::string_view language) const {
  std::string code = absl::AsciiStrToLower(absl::StripSuffix(
      absl::StripPrefix(absl::StripAsciiWhitespace(language), "<|"), "|>"));
  code.resize(std::min(code.size(), code.find_first_of("-_")));
  if (const auto found = CodesByName().find(code);
      found != CodesByName().end()) {
    code = found->second;
  }
  if (languages_.empty()) {
    if (code.empty() || code == "en") return "en";
    return Refuse("the language is '%s', but the model knows only English.",
                  language);
  }
  if (languages_.contains(code)) return code;
  if (code.empty()) {
    return Refuse(
        "no language is given, and the model is multilingual. Set `language`, "
        "or give each line a `lang`.");
  }
  return Refuse(
      "the model knows no language '%s'. Give a code such as en, or a name "
      "such as English. For a language that it lacks, give a related one.",
      language);
}

absl::StatusOr<std::vector<int32_t>> Vocabulary::Prefix(
    std::string_view language, std::string_view task) const {
  ABSL_ASSIGN_OR_RETURN(const std::string code, LanguageCode(language));
  if (languages_.empty()) {
    if (task == "transcribe") return std::vector{start_, no_timestamps_};
    return Refuse("task is %s, but an English-only model can only transcribe.",
                  task);
  }
  ABSL_ASSIGN_OR_RETURN(const int32_t task_token, Special(task));
  return std::vector{start_, languages_.at(code), task_token, no_timestamps_};
}

absl::StatusOr<std::vector<int32_t>> Vocabulary::Encode(
    std::string_view text) const {
  const tokenizer::ByteRange all{0, text.size()};
  ABSL_ASSIGN_OR_RETURN(tokenizer::Encoding encoding,
                        tokenizer_.Encode(text, {.plain_text = {&all, 1}}));
  return std::move(encoding.ids);
}

}  // namespace temper::models::whisper
