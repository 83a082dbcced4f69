// What `generate` prints for one answer.

#ifndef TEMPER_INFERENCE_ANSWER_LINE_H_
#define TEMPER_INFERENCE_ANSWER_LINE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "inference/request.h"
#include "io/json.h"

namespace temper::inference {

enum class AnswerFormat : uint8_t { kJson, kText };

// Ends with a newline. A null `id` is left out.
std::string AnswerLine(AnswerFormat format, const std::vector<int32_t>& prompt,
                       const Completion& completion, const io::Json& id);

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_ANSWER_LINE_H_
