// Reads and checks a PEFT adapter's config.

#include <iostream>

#include "peft/adapter_config.h"

int main() {
  const temper::peft::AdapterConfig config =
      temper::peft::ParseAdapterConfig(
          R"({"peft_type": "LORA", "r": 16, "target_modules": ["q_proj"]})")
          .value();
  std::cout << "rank " << config.r << " on " << config.target_modules.names[0]
            << '\n';
}
