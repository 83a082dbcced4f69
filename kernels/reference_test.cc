// Most of the twins' backward passes are autograd's own. This checks the rest,
// and the forward passes that ATen has whole.

#include "kernels/reference.h"

#include <cmath>

#include "ATen/ops/_fused_adamw.h"
#include "ATen/ops/rms_norm.h"
#include "ATen/ops/scaled_dot_product_attention.h"
#include "kernels/samples.h"
#include "kernels/testing.h"

namespace temper::kernels {
namespace {

using at::Tensor;

class ReferenceTest : public testing::Test {
 protected:
  // Returns autograd's gradient of x_, given d_ as that of function(x_).
  template <typename Function>
  Tensor Gradient(Function function) const {
    const Tensor leaf = x_.clone().requires_grad_();
    function(leaf).backward(d_);
    return leaf.grad();
  }

  const std::unique_ptr<Kernels> twin_ = MakeReferenceKernels();
  Samples samples_;
  const Tensor x_ = samples_.Values({7, 12});
  const Tensor d_ = samples_.Values({7, 12});
};

TEST_F(ReferenceTest, RopeBackwardIsAutograds) {
  const Tensor cos = samples_.Values({7, 3});
  const Tensor sin = samples_.Values({7, 3});
  const Tensor expected = Gradient([&](const Tensor& leaf) {
    Tensor y = leaf.clone();
    twin_->Rope(y, cos, sin, /*backward=*/false);
    return y;
  });
  twin_->Rope(d_, cos, sin, /*backward=*/true);
  EXPECT_TRUE(WithinRoundings(d_, expected, 4));
}

TEST_F(ReferenceTest, GatherBackwardIsAutograds) {
  const Tensor indices = samples_.Indices(7, 4);
  const Tensor found = x_.new_zeros(x_.sizes());
  twin_->GatherBackward(d_, indices, found);
  EXPECT_TRUE(WithinRoundings(found, Gradient([&](const Tensor& leaf) {
                                return twin_->Gather(leaf, indices);
                              }),
                              7));
}

TEST_F(ReferenceTest, DropoutIsItsOwnBackward) {
  const DropoutMask mask{0.5F, samples_.Indices(7, 100).to(at::kLong)};
  EXPECT_TRUE(WithinRoundings(
      twin_->Dropout(d_, mask),
      Gradient([&](const Tensor& leaf) { return twin_->Dropout(leaf, mask); }),
      2));
}

TEST_F(ReferenceTest, RmsNormIsATens) {
  EXPECT_TRUE(WithinRoundings(twin_->RmsNorm(x_, d_[0], 0.5F),
                              at::rms_norm(x_, {12}, d_[0], 0.5), 16));
}

TEST_F(ReferenceTest, AttentionIsATens) {
  const Qkv qkv = samples_.Heads(9, 9, 6, 2, 8);
  const auto heads = [](const Tensor& x) {
    return x.view({1, 9, -1, 8}).transpose(1, 2);
  };
  for (const bool causal : {false, true}) {
    EXPECT_TRUE(WithinRoundings(
        heads(twin_->Attention(qkv, {DocumentSpans({9}), 8, causal}).output),
        at::scaled_dot_product_attention(heads(qkv.query), heads(qkv.key),
                                         heads(qkv.value), {}, 0, causal, {},
                                         /*enable_gqa=*/true),
        64));
  }
}

TEST_F(ReferenceTest, AdamWIsATens) {
  const Tensor mean = samples_.Values({7, 12});
  const Tensor variance = samples_.Values({7, 12}).abs();
  const Tensor expected = x_.clone();
  at::_fused_adamw_({expected}, {d_}, {mean.clone()}, {variance.clone()}, {},
                    {x_.new_full({}, 3)}, /*lr=*/0.1, 0.9, 0.95,
                    /*weight_decay=*/0.5, /*eps=*/0.01, false, false);
  twin_->AdamW({{x_, d_, mean, variance, 1 - 0.1 * 0.5}},
               {.beta1 = 0.9,
                .beta2 = 0.95,
                .epsilon = 0.01,
                .step_size = 0.1 / (1 - std::pow(0.9, 3)),
                .sqrt_correction = std::sqrt(1 - std::pow(0.95, 3))});
  EXPECT_TRUE(WithinRoundings(x_, expected, 16));
}

}  // namespace
}  // namespace temper::kernels
