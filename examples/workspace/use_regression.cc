// Compares a loss curve with golden values.

#include <iostream>

#include "regression/compare.h"

int main() {
  using temper::regression::Results;
  Results golden;
  golden.metrics["lm loss"].steps = {{1, 2.5}, {2, 2.25}};
  Results actual = golden;
  actual.metrics["lm loss"].steps[2] = 3;
  const temper::regression::Checks checks = {{.metric = "lm loss"}};
  for (const Results& run : {golden, actual}) {
    const bool passed = Compare(golden, run, checks).passed();
    std::cout << (passed ? "the same curve\n" : "the curve moved\n");
  }
}
