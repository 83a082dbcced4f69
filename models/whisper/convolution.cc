#include "models/whisper/convolution.h"

namespace temper::models::whisper {
namespace {

constexpr int kTaps = 3;

// Calls visit(element of x, element of the unfolded rows), in a fixed order.
template <typename Visit>
void ForEachTap(const at::Tensor& x, const at::Tensor& unfolded,
                absl::Span<const int64_t> lengths, int stride, Visit visit) {
  const int64_t channels = x.size(1);
  float* run = x.data_ptr<float>();
  float* row = unfolded.data_ptr<float>();
  for (const int64_t length : lengths) {
    for (int64_t middle = 0; middle < length;
         middle += stride, row += kTaps * channels) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const int64_t time = middle + tap - 1;
        if (time < 0 || time == length) continue;
        for (int64_t c = 0; c < channels; ++c) {
          visit(run[time * channels + c], row[kTaps * c + tap]);
        }
      }
    }
    run += length * channels;
  }
}

}  // namespace

at::Tensor Unfold(const at::Tensor& x, absl::Span<const int64_t> lengths,
                  int stride) {
  at::Tensor unfolded = x.new_zeros({x.size(0) / stride, x.size(1) * kTaps});
  ForEachTap(x, unfolded, lengths, stride,
             [](float value, float& tap) { tap = value; });
  return unfolded;
}

at::Tensor UnfoldBackward(const at::Tensor& d_unfolded,
                          absl::Span<const int64_t> lengths, int stride) {
  at::Tensor d_x = d_unfolded.new_zeros(
      {d_unfolded.size(0) * stride, d_unfolded.size(1) / kTaps});
  ForEachTap(d_x, d_unfolded, lengths, stride,
             [](float& sum, float tap) { sum += tap; });
  return d_x;
}

}  // namespace temper::models::whisper
