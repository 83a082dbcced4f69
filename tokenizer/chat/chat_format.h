// A chat template, and its habits as learnt from rendering small conversations.

#ifndef TEMPER_TOKENIZER_CHAT_CHAT_FORMAT_H_
#define TEMPER_TOKENIZER_CHAT_CHAT_FORMAT_H_

#include <cstddef>
#include <string>

#include "absl/time/civil_time.h"
#include "base/status.h"
#include "io/json.h"
#include "tokenizer/chat/conversation.h"
#include "tokenizer/chat/rendering.h"
#include "tokenizer/chat/template_source.h"

namespace temper::tokenizer {

struct ChatFormat {
  // Fails only if the template cannot be parsed. Habits that the samples do not
  // reveal stay empty, and real conversations then meet the template's errors.
  static absl::StatusOr<ChatFormat> Learn(const TemplateSource& source,
                                          const io::Json& variables,
                                          absl::CivilSecond now);

  // As Rendering::Create, with the template's name in errors.
  absl::StatusOr<Rendering> Render(const Conversation& conversation,
                                   size_t count, Ending ending) const;

  std::string name;
  RenderSetup setup;

  // In no dialect do a call's arguments come out as one plain object.
  bool garbles_arguments = false;

  // What opens a reply, such as "<|im_start|>assistant\n". Empty where the
  // user's turn already ends with it.
  std::string reply_header;
  // The template writes no such header for add_generation_prompt.
  bool lacks_generation_prompt = false;

  // What follows the final reply, and how much of it follows earlier ones too.
  std::string final_closing;
  size_t shared_closing = 0;
};

}  // namespace temper::tokenizer

#endif  // TEMPER_TOKENIZER_CHAT_CHAT_FORMAT_H_
