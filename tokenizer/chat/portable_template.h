// A run's chat template in forms that other programs can use with no settings.

#ifndef TEMPER_TOKENIZER_CHAT_PORTABLE_TEMPLATE_H_
#define TEMPER_TOKENIZER_CHAT_PORTABLE_TEMPLATE_H_

#include <optional>
#include <string>

#include "absl/time/civil_time.h"
#include "base/status.h"
#include "io/json.h"
#include "tokenizer/chat/chat_encoder.h"

namespace temper::tokenizer {

// The fixed text around the messages of a chat without tools, for a program
// that has no Jinja.
struct ChatFrame {
  // Before a first message from the user. It has any default system message.
  std::string start;
  // Before and after a first message from the system.
  std::string before_system;
  std::string after_system;
  // Before an earlier reply, and between it and the user's next message.
  std::string before_reply;
  std::string after_reply;
  // After the user's last message.
  std::string generation_prompt;
};

struct PortableTemplate {
  // Jinja text that sets its own variables, apart from the conversation,
  // `add_generation_prompt`, `bos_token` and `eos_token`.
  std::string source;
  std::optional<std::string> tool_use_source;
  ChatFrame frame;
  // False if the frame is right only for a conversation's first question.
  bool frame_is_exact = false;
  // The prompt of a conversation of several turns.
  std::string sample;
};

// `variables` and `now` are the encoder's `chat_template_kwargs` and
// `template_date`. Refuses a template that cannot print a user's message.
absl::StatusOr<PortableTemplate> MakePortableTemplate(
    const ChatEncoder& encoder, const io::Json& variables,
    absl::CivilSecond now);

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_CHAT_PORTABLE_TEMPLATE_H_
