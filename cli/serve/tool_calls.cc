#include "cli/serve/tool_calls.h"

#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "io/json.h"
#include "nlohmann/json.hpp"

namespace temper::cli {
namespace {

constexpr std::string_view kOpen = "<tool_call>";
constexpr std::string_view kClose = "</tool_call>";

std::optional<ToolCallParser::Call> ReadCall(std::string_view text) {
  const io::Json call = io::ParseJson(text, "").value_or(nullptr);
  const io::Json* name = io::Find(call, "name");
  if (name == nullptr || !name->is_string()) return std::nullopt;
  const io::Json* given = io::Find(call, "arguments");
  io::Json arguments = given ? *given : io::Json::object();
  if (arguments.is_string()) {
    arguments =
        io::ParseJson(arguments.get<std::string>(), "").value_or(nullptr);
  }
  if (!arguments.is_object()) return std::nullopt;
  return ToolCallParser::Call{name->get<std::string>(),
                              io::DumpJson(arguments)};
}

}  // namespace

ToolCallParser::ToolCallParser() : finder_({std::string(kOpen)}) {}

ToolCallParser::Rest ToolCallParser::Finish() const {
  if (!finder_.found()) return {finder_.held()};
  Rest rest;
  const std::string_view held = finder_.held();
  for (const std::string_view part :
       absl::StrSplit(held.substr(kOpen.size()), kOpen)) {
    const size_t end = part.find(kClose);
    const auto call = end == std::string_view::npos
                          ? std::nullopt
                          : ReadCall(part.substr(0, end));
    if (!call) {
      rest.text.append(kOpen).append(part);
      continue;
    }
    rest.calls.push_back(*call);
    const std::string_view after = part.substr(end + kClose.size());
    if (!absl::StripAsciiWhitespace(after).empty()) rest.text += after;
  }
  return rest;
}

}  // namespace temper::cli
