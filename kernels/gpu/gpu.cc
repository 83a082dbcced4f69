#include "kernels/gpu/gpu.h"

#include <algorithm>

namespace temper::kernels {

at::Tensor Gpu::UploadOnce(const at::Tensor& x) {
  // More than any one layer uses.
  constexpr size_t kKept = 12;
  if (!x.is_cpu()) return x;
  auto found = std::ranges::find_if(uploaded_, [&](const Uploaded& earlier) {
    return earlier.host.dtype() == x.dtype() && earlier.host.equal(x);
  });
  if (found == uploaded_.end()) {
    if (uploaded_.size() == kKept) uploaded_.pop_back();
    const at::Tensor host = x.clone();
    found = uploaded_.insert(uploaded_.end(), {host, Upload(host)});
  }
  std::rotate(uploaded_.begin(), found, found + 1);
  return uploaded_.front().device;
}

}  // namespace temper::kernels
