#include "inference/stop_finder.h"

#include "base/random.h"
#include "base/testing.h"

namespace temper::inference {
namespace {

TEST(StopFinderTest, HoldsBackOnlyWhatMayStartAStopString) {
  StopFinder finder({"END", "\n\n"});
  EXPECT_EQ(finder.Add("an E"), "an ");
  EXPECT_EQ(finder.Add("Nd\n"), "ENd");
  EXPECT_FALSE(finder.found());
  EXPECT_EQ(finder.Add("\nmore"), "");
  EXPECT_TRUE(finder.found());
  EXPECT_EQ(finder.held(), "\n\nmore");
}

TEST(StopFinderTest, AnySplitGivesWhatOneByteAtATimeDoes) {
  Random random(RandomKey(1));
  const auto text = [&](int64_t size) {
    std::string letters(size, 'a');
    for (char& c : letters) c = "abc"[random.Below(3)];
    return letters;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<std::string> stops = {text(2 + random.Below(4)),
                                            text(2 + random.Below(4))};
    const std::string all = text(random.Below(30));
    size_t expected = all.size();
    for (size_t end = all.size(); end > 0; --end) {
      size_t longest = 0;
      for (const std::string& stop : stops) {
        if (all.substr(0, end).ends_with(stop)) {
          longest = std::max(longest, stop.size());
        }
      }
      if (longest > 0) expected = end - longest;
    }
    StopFinder finder(stops);
    std::string shown;
    for (size_t at = 0, size = 0; at < all.size(); at += size) {
      size = random.Below(6);
      shown += finder.Add(all.substr(at, size));
    }
    EXPECT_EQ(shown + finder.held(), all);
    EXPECT_EQ(finder.found() ? shown.size() : all.size(), expected) << all;
  }
}

}  // namespace
}  // namespace temper::inference
