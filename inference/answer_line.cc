#include "inference/answer_line.h"

#include "nlohmann/json.hpp"

namespace temper::inference {

std::string AnswerLine(AnswerFormat format, const std::vector<int32_t>& prompt,
                       const Completion& completion, const io::Json& id) {
  if (format == AnswerFormat::kText) return completion.text + '\n';
  io::Json line = {{"prompt_tokens", prompt},
                   {"generated_tokens", completion.tokens},
                   {"logprobs", completion.logprobs},
                   {"generated_text", completion.text}};
  if (!completion.routing_indices.empty()) {
    line["routing_indices"] = completion.routing_indices;
  }
  if (!id.is_null()) line["id"] = id;
  return io::DumpJson(line) + '\n';
}

}  // namespace temper::inference
