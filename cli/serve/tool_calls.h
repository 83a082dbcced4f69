// Finds tool calls in an answer, in the form that most chat templates teach:
//
//   <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>

#ifndef TEMPER_CLI_SERVE_TOOL_CALLS_H_
#define TEMPER_CLI_SERVE_TOOL_CALLS_H_

#include <string>
#include <string_view>
#include <vector>

#include "inference/stop_finder.h"

namespace temper::cli {

// The result does not depend on how the answer is split into pieces.
class ToolCallParser {
 public:
  struct Call {
    std::string name;
    // A JSON object.
    std::string arguments;
  };
  struct Rest {
    std::string text;
    std::vector<Call> calls;
  };

  ToolCallParser();

  // Returns the text that is certain to come before any call.
  std::string Add(std::string_view piece) { return finder_.Add(piece); }

  // Returns what Add has held back. A call that is malformed or cut short stays
  // text, so nothing that the model wrote is lost.
  Rest Finish() const;

 private:
  inference::StopFinder finder_;
};

}  // namespace temper::cli

#endif  // TEMPER_CLI_SERVE_TOOL_CALLS_H_
