// Looks for stop strings in text that arrives in pieces.

#ifndef TEMPER_INFERENCE_STOP_FINDER_H_
#define TEMPER_INFERENCE_STOP_FINDER_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace temper::inference {

// The result does not depend on how the text is split: it ends before the stop
// string that is complete first. No stop string may be empty.
class StopFinder {
 public:
  explicit StopFinder(std::vector<std::string> stops)
      : stops_(std::move(stops)) {}

  // Returns the text that can no longer be part of a stop string.
  std::string Add(std::string_view piece);

  bool found() const { return found_; }

  // All that Add has not returned. If found(), it starts with the stop string.
  const std::string& held() const { return held_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool found_ = false;
};

}  // namespace temper::inference

#endif  // TEMPER_INFERENCE_STOP_FINDER_H_
