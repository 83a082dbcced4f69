// Declares a plugin family of one's own.

#include <iostream>
#include <string>

#include "registry/family.h"

namespace {

struct GreetingParams {
  std::string to = "world";

  void Declare(temper::registry::Fields& fields) {
    fields.Add("to", &to, "Who is greeted.");
  }
};

absl::StatusOr<std::string> Hello(const GreetingParams& params) {
  return "hello, " + params.to;
}

}  // namespace

int main() {
  const temper::registry::Family<std::string> greetings(
      {.name = "greeting", .key = "greeting_config"},
      {{"hello", "Says hello.", &Hello}});
  std::cout << greetings.Create(R"({"name": "hello", "to": "plugins"})").value()
            << '\n';
}
