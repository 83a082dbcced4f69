#include "train/step/rounds.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>
#include <queue>
#include <tuple>

namespace temper::train {
namespace {

// Gives each micro-batch, longest first, to the rank that has the fewest tokens
// so far. Returns nothing if that breaks `max_tokens`.
std::optional<std::vector<int>> Balance(absl::Span<const int64_t> tokens,
                                        int ranks, int64_t max_tokens) {
  std::vector<size_t> order(tokens.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return tokens[i]; });
  // A rank's tokens, its count of micro-batches, and its number.
  using Load = std::tuple<int64_t, int64_t, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> with_room;
  for (int rank = 0; rank < ranks; ++rank) with_room.emplace(0, 0, rank);
  std::vector<int> owners(tokens.size());
  for (const size_t i : order) {
    const auto [load, count, rank] = with_room.top();
    with_room.pop();
    if (count > 0 && load + tokens[i] > max_tokens) return std::nullopt;
    owners[i] = rank;
    if (count + 1 < kMostInRound) {
      with_room.emplace(load + tokens[i], count + 1, rank);
    }
  }
  return owners;
}

}  // namespace

std::vector<std::vector<int>> PlanRounds(absl::Span<const int64_t> tokens,
                                         int ranks, int64_t max_tokens) {
  std::vector<std::vector<int>> rounds;
  while (!tokens.empty()) {
    const int64_t left = std::ssize(tokens) / ranks;
    // A short round is hard to balance, so this leaves none for the end. One
    // micro-batch for each rank always fits.
    for (int64_t most = std::min(left, kMostInRound);; --most) {
      const int64_t rounds_left = (left + most - 1) / most;
      const int64_t each = (left + rounds_left - 1) / rounds_left;
      if (auto owners =
              Balance(tokens.first(each * ranks), ranks, max_tokens)) {
        tokens.remove_prefix(owners->size());
        rounds.push_back(*std::move(owners));
        break;
      }
    }
  }
  return rounds;
}

}  // namespace temper::train
