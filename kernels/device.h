// Where tensors live, and how values get there and back without stalling it.
//
//   const at::Tensor loss = device.Download(Compute(device.Upload(tokens)));
//   ...  // More work, while a GPU catches up.
//   device.Wait();
//   Print(loss);

#ifndef TEMPER_KERNELS_DEVICE_H_
#define TEMPER_KERNELS_DEVICE_H_

#include "ATen/core/Tensor.h"
#include "kernels/cpu_allocator.h"  // IWYU pragma: export

namespace temper::kernels {

class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device id() const = 0;
  bool is_gpu() const { return !id().is_cpu(); }

  // Returns `x` on this device, without a copy if it is already there. Do not
  // change `x` until after Wait. Use it only for a step's small inputs: a GPU
  // never frees the pinned memory that uploads pass through.
  virtual at::Tensor Upload(const at::Tensor& x) = 0;

  // Like Upload, for indices or keys that every layer of a pass uses. If the
  // same values were sent lately, it returns that copy. So do not change it.
  virtual at::Tensor UploadOnce(const at::Tensor& x) { return Upload(x); }

  // Returns `x` on the CPU, to be read only after Wait.
  virtual at::Tensor Download(const at::Tensor& x) = 0;

  // Blocks until every transfer so far has ended, if any is under way.
  virtual void Wait() = 0;

  // Returns the CPU tensor `x` in memory that this device reads at full speed.
  virtual at::Tensor Pin(const at::Tensor& x) = 0;

  // The bytes that this device's tensors hold now, and their peak since
  // ResetPeak.
  virtual MemoryStats memory() const = 0;
  virtual void ResetPeak() = 0;
};

}  // namespace temper::kernels

#endif  // TEMPER_KERNELS_DEVICE_H_
