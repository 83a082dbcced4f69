// Runs teams as a GPU would, with a real thread for each of a block's.

#include "kernels/gpu/team.h"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "gtest/gtest.h"

namespace temper::kernels::gpu {
namespace {

class Hardware {
 public:
  explicit Hardware(int threads) : values_(threads), all_(threads) {}

  float Exchange(int thread, uint32_t mask, float value, int distance) {
    // CUDA leaves anything else undefined.
    EXPECT_TRUE(mask >> (thread % kWarp) & 1);
    EXPECT_TRUE(mask >> ((thread ^ distance) % kWarp) & 1);
    EXPECT_LT(distance, kWarp);
    std::barrier<>& named = BarrierOf(thread / kWarp, mask);
    values_[thread] = value;
    named.arrive_and_wait();
    value = values_[thread ^ distance];
    named.arrive_and_wait();
    return value;
  }

  void Barrier() { all_.arrive_and_wait(); }
  float* shared() { return shared_.data(); }

 private:
  std::barrier<>& BarrierOf(int warp, uint32_t mask) {
    const std::scoped_lock lock(mutex_);
    return named_.try_emplace({warp, mask}, std::popcount(mask)).first->second;
  }

  std::vector<float> values_;
  std::vector<float> shared_ = std::vector<float>(kMaxLanes / kWarp);
  std::barrier<> all_;
  std::mutex mutex_;
  std::map<std::pair<int, uint32_t>, std::barrier<>> named_;
};

struct ThreadedBlock {
  Hardware* hardware;
  int64_t block;
  int own;

  int64_t index() const { return block; }
  int thread() const { return own; }
  float Exchange(uint32_t mask, float value, int distance) const {
    return hardware->Exchange(own, mask, value, distance);
  }
  void Barrier() const { hardware->Barrier(); }
  float* shared() const { return hardware->shared(); }
};

// Pack p of row r is worth r - p, which sums exactly.
struct Census {
  using Counts = std::vector<std::atomic<int>>;

  int64_t row_count;
  int packs;
  mutable Counts visits = Counts(row_count * packs);
  mutable Counts leaders = Counts(row_count);

  int64_t rows() const { return row_count; }

  void Run(const Team<ThreadedBlock>& team, int64_t row) const {
    const auto worth = [&](int p) { return static_cast<float>(row - p); };
    EXPECT_EQ(team.Sum(packs, worth), row * packs - packs * (packs - 1) / 2);
    EXPECT_EQ(team.Max(packs, [&](int p) { return worth(p) - 100; }),
              row - 100);
    EXPECT_EQ(team.Max(packs, [&](int p) { return -worth(p); }),
              packs - 1 - row);
    team.ForEach(packs, [&](int p) { ++visits[row * packs + p]; });
    if (team.leads()) ++leaders[row];
  }
};

TEST(TeamTest, CoversEveryPackOnceAndAgreesOnSums) {
  struct Case {
    const char* why;
    int64_t rows;
    int packs, lanes;
  };
  constexpr Case kCases[] = {
      {"no rows", 0, 4, 4},
      {"a thread a row, over two blocks", 130, 1, 1},
      {"idle lanes, and a warp that is partly without rows", 11, 3, 4},
      {"a head of 128", 9, 16, 16},
      {"a whole warp", 5, 32, 32},
      {"two packs a thread", 5, 64, 32},
      {"two warps", 2, 65, 64},
      {"more packs than the largest block", 1, 2500, kMaxLanes},
  };
  for (const Case& c : kCases) {
    SCOPED_TRACE(c.why);
    const auto shape = LaunchShape::For(c.rows, c.packs);
    EXPECT_EQ(shape.lanes, c.lanes);
    const Census census{c.rows, c.packs};
    for (int64_t block = 0; block < shape.blocks; ++block) {
      Hardware hardware(shape.threads);
      std::vector<std::jthread> threads(shape.threads);
      for (int i = 0; i < shape.threads; ++i) {
        threads[i] = std::jthread([&, i] {
          RunThread(census, shape, ThreadedBlock{&hardware, block, i});
        });
      }
    }
    const auto once = [](int count) { return count == 1; };
    EXPECT_TRUE(std::ranges::all_of(census.visits, once));
    EXPECT_TRUE(std::ranges::all_of(census.leaders, once));
  }
}

}  // namespace
}  // namespace temper::kernels::gpu
