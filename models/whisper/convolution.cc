#include "models/whisper/convolution.h"

#include <algorithm>

namespace temper::models::whisper {
namespace {

constexpr int kTaps = 3;

// Calls visit(rows of x, one tap's part of the unfolded rows), so that each
// element of x meets its uses in the order of time.
template <typename Visit>
void ForEachTap(const at::Tensor& x, const at::Tensor& unfolded,
                absl::Span<const int64_t> lengths, int stride, Visit visit) {
  const at::Tensor taps = unfolded.unflatten(1, {x.size(1), kTaps});
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    const at::Tensor run = x.narrow(0, begin, length);
    const at::Tensor rows = taps.narrow(0, begin / stride, length / stride);
    for (int tap = kTaps; tap-- > 0;) {
      // Row r reads time r * stride + tap - 1, if the run has it.
      const int64_t first = tap == 0 ? 1 : 0;
      const at::Tensor times =
          run.slice(0, first * stride + tap - 1, length, stride);
      const at::Tensor uses = rows.select(2, tap).slice(0, first);
      const int64_t count = std::min(times.size(0), uses.size(0));
      visit(times.narrow(0, 0, count), uses.narrow(0, 0, count));
    }
    begin += length;
  }
}

}  // namespace

at::Tensor Unfold(const at::Tensor& x, absl::Span<const int64_t> lengths,
                  int stride) {
  at::Tensor unfolded = x.new_zeros({x.size(0) / stride, x.size(1) * kTaps});
  ForEachTap(x, unfolded, lengths, stride,
             [](const at::Tensor& values, const at::Tensor& tap) {
               tap.copy_(values);
             });
  return unfolded;
}

at::Tensor UnfoldBackward(const at::Tensor& d_unfolded,
                          absl::Span<const int64_t> lengths, int stride) {
  at::Tensor d_x = d_unfolded.new_zeros(
      {d_unfolded.size(0) * stride, d_unfolded.size(1) / kTaps});
  ForEachTap(
      d_x, d_unfolded, lengths, stride,
      [](const at::Tensor& sums, const at::Tensor& tap) { sums.add_(tap); });
  return d_x;
}

}  // namespace temper::models::whisper
