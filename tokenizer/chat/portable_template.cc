#include "tokenizer/chat/portable_template.h"

#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "tokenizer/chat/chat_format.h"
#include "tokenizer/tokenizer.h"

namespace temper::tokenizer {
namespace {

using io::Json;
using Texts = std::vector<std::string>;

// JSON is Jinja too, except for null.
std::string Literal(const Json& value) {
  if (value.is_null()) return "none";
  if (!value.is_structured()) return io::DumpJson(value);
  Texts items;
  for (const auto& [key, item] : value.items()) {
    items.push_back(value.is_array()
                        ? Literal(item)
                        : io::DumpJson(key) + ": " + Literal(item));
  }
  const std::string joined = absl::StrJoin(items, ", ");
  return value.is_array() ? "[" + joined + "]" : "{" + joined + " }";
}

// Sets each of `variables` that `source` may read.
std::string WithVariables(const std::string& source, const Json& variables) {
  std::string preamble;
  for (const auto& [name, value] : variables.items()) {
    if (!absl::StrContains(source, name)) continue;
    absl::StrAppend(&preamble, "{% set ", name, " = ", Literal(value), " %}");
  }
  // Jinja drops one newline after a tag.
  const bool spaced = !preamble.empty() && absl::ascii_isspace(source[0]);
  return absl::StrCat(preamble, spaced ? "\n" : "", source);
}

std::string Content(size_t index) {
  return absl::StrCat("TemperMessage", index, "End");
}

// Renders a prompt whose messages have these roles. Returns the texts before,
// between and after them, or nothing unless each is printed in its turn.
std::optional<Texts> TextsAround(const ChatFormat& format, const Texts& roles) {
  Conversation conversation;
  for (const std::string& role : roles) {
    conversation.messages.push_back(
        {role, Content(conversation.messages.size())});
  }
  const auto rendering =
      format.Render(conversation, roles.size(), Ending::kGenerationPrompt);
  if (!rendering.ok()) return std::nullopt;
  Texts texts;
  std::string_view rest = rendering->text();
  for (const Message& message : conversation.messages) {
    const size_t at = rest.find(message.content);
    if (at == std::string_view::npos) return std::nullopt;
    texts.emplace_back(rest.substr(0, at));
    rest.remove_prefix(at + message.content.size());
  }
  texts.emplace_back(rest);
  return texts;
}

absl::Status FindFrame(const ChatFormat& format, PortableTemplate& portable) {
  const std::optional<Texts> single = TextsAround(format, {"user"});
  if (!single) {
    return Refuse(
        "the chat template cannot print a user's message. Set "
        "custom_chat_template to one that can, such as chatml-tools.");
  }
  ChatFrame& frame = portable.frame;
  frame.start = single->front();
  frame.generation_prompt = single->back();
  // Where a template has no system role, that text opens the user's message.
  const std::optional<Texts> system = TextsAround(format, {"system", "user"});
  frame.before_system = system ? (*system)[0] : frame.start;
  frame.after_system = system ? (*system)[1] : "\n\n";
  const Texts turns =
      TextsAround(format, {"user", "assistant", "user"})
          .value_or(Texts{"", frame.generation_prompt, frame.start});
  frame.before_reply = turns[1];
  frame.after_reply = turns[2];

  Texts roles = {"user", "assistant", "user", "assistant", "user"};
  Texts expected = {frame.start,       frame.before_reply,
                    frame.after_reply, frame.before_reply,
                    frame.after_reply, frame.generation_prompt};
  portable.sample = absl::StrJoin(expected, Content(0));
  portable.frame_is_exact = TextsAround(format, roles) == expected;
  if (!system) return absl::OkStatus();
  roles.insert(roles.begin(), "system");
  expected.front() = frame.after_system;
  expected.insert(expected.begin(), frame.before_system);
  portable.frame_is_exact &= TextsAround(format, roles) == expected;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PortableTemplate> MakePortableTemplate(
    const ChatEncoder& encoder, const Json& variables, absl::CivilSecond now) {
  // A program would fill in an absent BOS or EOS with a token of its choice.
  Json fixed = {{"bos_token", ""}, {"eos_token", ""}};
  Json given = Json::object();
  for (const auto& [name, text] : encoder.tokenizer().named_tokens()) {
    (fixed.erase(name) > 0 ? given : fixed)[name] = text;
  }
  if (variables.is_object()) fixed.update(variables);

  PortableTemplate portable{WithVariables(encoder.template_source(), fixed)};
  if (const auto source = encoder.tool_use_source()) {
    portable.tool_use_source = WithVariables(*source, fixed);
  }
  const auto detect = [&] {
    return ChatFormat::Detect({portable.source, "the chat template"}, given,
                              now);
  };
  ABSL_ASSIGN_OR_RETURN(ChatFormat format, detect());
  if (format.lacks_generation_prompt) {
    // Jinja drops a template's last newline.
    portable.source =
        absl::StrCat(absl::StripSuffix(portable.source, "\n"),
                     "{% if add_generation_prompt %}{{ ",
                     Literal(format.reply_header), " }}{% endif %}");
    ABSL_ASSIGN_OR_RETURN(format, detect());
  }
  ABSL_RETURN_IF_ERROR(FindFrame(format, portable));
  return portable;
}

}  // namespace temper::tokenizer
