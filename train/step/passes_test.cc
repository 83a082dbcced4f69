#include "train/step/passes.h"

#include <vector>

#include "base/random.h"
#include "base/testing.h"

namespace temper::train {
namespace {

// Token i of the step is i, and its label is -i.
std::vector<Batch> RandomStep(RandomKey key) {
  std::vector<Batch> batches(1 + key.Bits(0) % 9);
  int32_t token = 0;
  for (Batch& batch : batches) {
    data::MicroBatch& rows = batch.rows;
    const RandomKey own = key.Fold(token);
    for (uint64_t row = own.Bits(0) % 3 + 1; row > 0; --row) {
      data::Document document{.index = token, .begin = std::ssize(rows.tokens)};
      for (uint64_t i = own.Bits(row) % 20 + 1; i > 0; --i, ++token) {
        rows.tokens.push_back(token);
        rows.labels.push_back(-token);
      }
      document.end = std::ssize(rows.tokens);
      rows.documents.push_back(document);
    }
  }
  return batches;
}

TEST(PassesTest, KeepEveryRowInOrderAndAreAsFullAsTheLimitAllows) {
  const auto alone = distributed::MakeSoloGroup();
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const std::vector<Batch> batches = RandomStep(RandomKey(seed));
    const int64_t limit = seed % 100;
    auto next = batches.begin();
    int32_t token = 0;
    for (const Batch& pass : Must(JoinMicroBatches(batches, limit, *alone))) {
      int64_t size = std::ssize(next++->rows.tokens);
      for (const int64_t boundary : pass.boundaries) {
        ASSERT_EQ(boundary, size);
        size += std::ssize(next++->rows.tokens);
      }
      ASSERT_EQ(std::ssize(pass.rows.tokens), size);
      EXPECT_TRUE(size <= limit || pass.boundaries.empty());
      EXPECT_TRUE(next == batches.end() ||
                  size + std::ssize(next->rows.tokens) > limit);
      for (const data::Document& document : pass.rows.documents) {
        ASSERT_EQ(document.index, token);
        for (int64_t i = document.begin; i < document.end; ++i, ++token) {
          ASSERT_EQ(pass.rows.tokens[i], token);
          ASSERT_EQ(pass.rows.labels[i], -token);
        }
      }
    }
    EXPECT_EQ(token, batches.back().rows.tokens.back() + 1);
  }
}

}  // namespace
}  // namespace temper::train
