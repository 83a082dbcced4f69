#include "kernels/gpu/cuda_gpu.h"

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <exception>
#include <string_view>
#include <utility>

#include "ATen/Context.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/from_blob.h"
#include "absl/strings/escaping.h"
#include "base/status.h"
#include "base/text.h"
#include "c10/cuda/CUDACachingAllocator.h"
#include "c10/cuda/CUDAException.h"
#include "c10/cuda/CUDAFunctions.h"
#include "c10/cuda/CUDAStream.h"

namespace temper::kernels {
namespace {

// Compute capabilities, times ten: the oldest that CUDA 13 supports, and the
// first with bf16 and FlashAttention.
constexpr int kOldest = 75;
constexpr int kOldestWithBf16 = 80;

class CudaGpu final : public Gpu {
 public:
  CudaGpu(c10::DeviceIndex index, Description description)
      : index_(index), description_(std::move(description)) {}

  at::Device id() const override { return {at::kCUDA, index_}; }
  Description description() const override { return description_; }

  // LibTorch reuses pinned memory only after the copies that use it have ended.
  at::Tensor Upload(const at::Tensor& x) override {
    if (!x.is_cpu()) return x;
    transferring_ = true;
    const at::Tensor pinned = x.is_pinned() ? x : PinnedLike(x).copy_(x);
    return pinned.to(id(), x.scalar_type(), /*non_blocking=*/true);
  }

  at::Tensor Download(const at::Tensor& x) override {
    transferring_ = true;
    return PinnedLike(x).copy_(x, /*non_blocking=*/true);
  }

  void Wait() override {
    if (std::exchange(transferring_, false)) Stream().synchronize();
  }

  // LibTorch's own pinned memory comes in powers of two, up to twice the size.
  at::Tensor Pin(const at::Tensor& x) override {
    if (x.numel() == 0) return x;
    void* memory = nullptr;
    C10_CUDA_CHECK(cudaMallocHost(&memory, x.nbytes()));
    return at::from_blob(
               memory, x.sizes(), [](void* own) { cudaFreeHost(own); },
               x.options())
        .copy_(x);
  }

  MemoryStats memory() const override {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(index_);
    const auto& all = stats.allocated_bytes[static_cast<size_t>(
        c10::CachingAllocator::StatType::AGGREGATE)];
    return {all.current, all.peak};
  }

  void ResetPeak() override {
    c10::cuda::CUDACachingAllocator::resetPeakStats(index_);
  }

  void Launch(const gpu::AnyKernel& kernel) override {
    gpu::LaunchOnCuda(kernel, Stream().stream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }

 private:
  static at::Tensor PinnedLike(const at::Tensor& x) {
    return at::empty(x.sizes(), at::dtype(x.dtype()).pinned_memory(true));
  }

  c10::cuda::CUDAStream Stream() const {
    return c10::cuda::getCurrentCUDAStream(index_);
  }

  const c10::DeviceIndex index_;
  const Description description_;
  bool transferring_ = false;
};

void Configure(bool deterministic) {
  at::Context& context = at::globalContext();
  // Otherwise cuBLAS may add up the parts of a split sum in bf16.
  context.setAllowBF16ReductionCuBLAS(false);
  if (!deterministic) return;
  context.setDeterministicAlgorithms(true, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
  // Sums that NCCL leaves to an NVSwitch have no fixed order.
  setenv("NCCL_ALGO", "Ring", /*replace=*/0);
}

absl::StatusOr<std::unique_ptr<Gpu>> Open(c10::DeviceIndex index) {
  cudaDeviceProp properties = {};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  const int capability = 10 * properties.major + properties.minor;
  if (capability < kOldest) {
    return Refuse(
        "GPU %d (%s) has compute capability %.1f, but Temper needs %.1f. Set "
        "device=cpu, or choose others with CUDA_VISIBLE_DEVICES.",
        index, properties.name, capability / 10.0, kOldest / 10.0);
  }
  c10::cuda::set_device(index);
  at::globalContext().lazyInitDevice(at::kCUDA);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  return std::make_unique<CudaGpu>(
      index, Gpu::Description{properties.name,
                              absl::BytesToHexString(std::string_view(
                                  properties.uuid.bytes, sizeof(cudaUUID_t))),
                              static_cast<int64_t>(free_bytes),
                              capability >= kOldestWithBf16});
}

}  // namespace

absl::StatusOr<int> CountCudaGpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) return count;
  if (error == cudaErrorInsufficientDriver) {
    return Refuse("there is no NVIDIA driver for CUDA %d.%d or later.",
                  CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  }
  return Refuse(
      "CUDA finds no GPU (%s). Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
      cudaGetErrorString(error));
}

absl::StatusOr<std::unique_ptr<Gpu>> OpenCudaGpu(int index,
                                                 bool deterministic) {
  try {
    Configure(deterministic);
    return Open(static_cast<c10::DeviceIndex>(index));
  } catch (const std::exception& error) {
    return absl::UnavailableError(absl::StrFormat(
        "Cannot use GPU %d: %s", index, FirstLine(error.what())));
  }
}

}  // namespace temper::kernels
