#include "inference/stop_finder.h"

#include <algorithm>

namespace temper::inference {

std::string StopFinder::Add(std::string_view piece) {
  held_ += piece;
  if (found_) return "";
  const std::string_view text = held_;
  // The end and the start of the first whole stop string.
  std::pair first(std::string::npos, std::string::npos);
  size_t certain = text.size();
  for (const std::string& stop : stops_) {
    if (const size_t at = text.find(stop); at != std::string::npos) {
      first = std::min(first, {at + stop.size(), at});
    }
    size_t at = text.size() - std::min(text.size(), stop.size());
    while (!stop.starts_with(text.substr(at))) ++at;
    certain = std::min(certain, at);
  }
  found_ = first.second != std::string::npos;
  std::string released = held_.substr(0, found_ ? first.second : certain);
  held_.erase(0, released.size());
  return released;
}

}  // namespace temper::inference
