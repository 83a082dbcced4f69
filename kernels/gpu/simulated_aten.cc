#include "kernels/gpu/simulated_aten.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <string>
#include <vector>

#include "ATen/EmptyTensor.h"
#include "ATen/core/dispatch/Dispatcher.h"
#include "ATen/ops/_reshape_alias_native.h"
#include "ATen/ops/as_strided_native.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/from_blob.h"
#include "ATen/ops/view_native.h"
#include "c10/core/impl/DeviceGuardImplInterface.h"
#include "kernels/gpu/simulated_operations.h"
#include "torch/library.h"

namespace temper::kernels::simulated {
namespace {

using at::Tensor;

constexpr at::DeviceType kType = at::kPrivateUse1;
constexpr c10::DispatchKey kKey = c10::DispatchKey::PrivateUse1;

std::atomic<int64_t> blocking_calls = 0;

class Allocator final : public c10::Allocator {
 public:
  static Allocator& Get() {
    static auto* const kAllocator = new Allocator;
    return *kAllocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    auto* block = new Block(bytes);
    return {block->data, block,
            [](void* freed) { delete static_cast<Block*>(freed); },
            at::Device(kType, 0)};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  MemoryStats Count(int64_t bytes, bool reset = false) {
    const std::scoped_lock lock(mutex_);
    stats_.allocated_bytes += bytes;
    stats_.max_allocated_bytes = std::max(
        stats_.allocated_bytes, reset ? 0 : stats_.max_allocated_bytes);
    return stats_;
  }

 private:
  struct Block {
    static constexpr std::align_val_t kAlignment{64};

    explicit Block(size_t size)
        : bytes(static_cast<int64_t>(size)),
          data(std::memset(operator new(size, kAlignment), 0xff, size)) {
      Get().Count(bytes);
    }
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block() {
      Get().Count(-bytes);
      operator delete(std::memset(data, 0xff, bytes), kAlignment);
    }

    int64_t bytes;
    void* data;
  };

  std::mutex mutex_;
  MemoryStats stats_;
};

Tensor Empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
             std::optional<at::Layout> /*layout*/,
             std::optional<at::Device> /*device*/, std::optional<bool> /*pin*/,
             std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &Allocator::Get(),
                                   c10::DispatchKeySet(kKey),
                                   type.value_or(at::kFloat), format);
}

Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides,
                    std::optional<at::ScalarType> type,
                    std::optional<at::Layout> /*layout*/ = {},
                    std::optional<at::Device> /*device*/ = {},
                    std::optional<bool> /*pin*/ = {}) {
  return at::detail::empty_strided_generic(sizes, strides, &Allocator::Get(),
                                           c10::DispatchKeySet(kKey),
                                           type.value_or(at::kFloat));
}

// Only what operations do to their outputs, so nothing is kept on growth.
const Tensor& Resize(const Tensor& x, at::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> /*format*/ = {}) {
  c10::TensorImpl& impl = *x.unsafeGetTensorImpl();
  if (c10::multiply_integers(sizes) > x.numel()) {
    impl.set_storage_keep_dtype(x.new_empty(sizes).storage());
    impl.set_storage_offset(0);
  }
  if (x.sizes() != sizes) impl.set_sizes_contiguous(sizes);
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): ATen's signature.
  return x;
}

Tensor Copy(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  if (from.is_cpu() || to.is_cpu()) ++blocking_calls;
  OnHost(to).copy_(OnHost(from));
  return to;
}

// Runs any other operation on the CPU, over the same memory.
class HostCall {
 public:
  static void Run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
    HostCall(op).Finish(*stack);
  }

 private:
  explicit HostCall(const c10::OperatorHandle& op)
      : op_(op), name_(c10::toString(op.operator_name())) {}

  void Finish(torch::jit::Stack& stack) {
    const c10::FunctionSchema& schema = op_.schema();
    for (const char* reads : {"_local_scalar_dense", "nonzero", "equal"}) {
      if (name_ == std::string("aten::") + reads) ++blocking_calls;
    }
    const size_t count = schema.arguments().size();
    std::vector<Tensor> written;
    torch::jit::Stack own;
    for (const c10::IValue& argument : torch::jit::last(stack, count)) {
      const c10::AliasInfo* alias = schema.arguments()[own.size()].alias_info();
      TORCH_CHECK(alias == nullptr || alias->isWrite(), name_, " is a view");
      if (alias != nullptr) written.push_back(argument.toTensor());
      own.push_back(Translate(argument));
    }
    if (const auto results = RunCudaOnly(name_, own)) {
      own.assign(results->begin(), results->end());
    } else {
      op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &own);
    }
    torch::jit::drop(stack, count);
    for (const Tensor& output : written) {
      if (output.numel() > 0) continue;
      const Tensor& filled = aliases_.at(output.unsafeGetTensorImpl());
      OnHost(Resize(output, filled.sizes())).copy_(filled);
    }
    auto next = written.begin();
    for (size_t i = 0; i < own.size(); ++i) {
      if (schema.returns()[i].alias_info() != nullptr) {
        stack.emplace_back(*next++);
      } else if (own[i].isTensor()) {
        stack.emplace_back(OnDevice(own[i].toTensor()));
      } else {
        stack.push_back(own[i]);
      }
    }
  }

  c10::IValue Translate(const c10::IValue& argument) {
    if (argument.isDevice()) return at::Device(at::kCPU);
    if (argument.isTensor()) return Alias(argument.toTensor());
    if (!argument.isTensorList()) return argument;
    std::vector<Tensor> list = argument.toTensorVector();
    for (Tensor& x : list) x = Alias(x);
    return list;
  }

  Tensor Alias(const Tensor& x) {
    // As on CUDA, a lone number may come from the CPU.
    if (!x.defined() || (x.is_cpu() && x.dim() == 0)) return x;
    TORCH_CHECK(!x.is_cpu(), name_, " was given tensors on two devices");
    return aliases_.try_emplace(x.unsafeGetTensorImpl(), OnHost(x))
        .first->second;
  }

  const c10::OperatorHandle& op_;
  const std::string name_;
  std::map<const c10::TensorImpl*, Tensor> aliases_;
};

void Install() {
  c10::SetAllocator(kType, &Allocator::Get());
  c10::impl::DeviceGuardImplRegistrar(
      kType, new c10::impl::NoOpDeviceGuardImpl<kType>);
  static auto* const kOwn = new torch::Library(torch::Library::IMPL, "aten",
                                               kKey, __FILE__, __LINE__);
  kOwn->impl("empty.memory_format", &Empty)
      .impl("empty_strided", &EmptyStrided)
      .impl("resize_", &Resize)
      .impl("_copy_from", &Copy)
      .impl("view", &at::native::view)
      .impl("as_strided", &at::native::as_strided_tensorimpl)
      .impl("_reshape_alias", &at::native::_reshape_alias);
  static auto* const kRest =
      new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
  kRest->fallback(torch::CppFunction::makeFromBoxedFunction<&HostCall::Run>());
}

}  // namespace

at::Device DeviceId() {
  static std::once_flag installed;
  std::call_once(installed, Install);
  return {kType, 0};
}

Tensor OnHost(const Tensor& x) {
  if (x.is_cpu()) return x;
  // An output may start empty, and must then be able to grow.
  if (x.numel() == 0) return at::empty(x.sizes(), x.scalar_type());
  return at::from_blob(
      x.data_ptr(), x.sizes(), x.strides(), [storage = x.storage()](void*) {},
      x.scalar_type());
}

Tensor OnDevice(const Tensor& x) {
  DeviceId();
  Tensor copy = EmptyStrided(x.sizes(), x.strides(), x.scalar_type());
  OnHost(copy).copy_(x);
  return copy;
}

int64_t BlockingCalls() { return blocking_calls; }

MemoryStats Memory() { return Allocator::Get().Count(0); }

void ResetPeak() { Allocator::Get().Count(0, /*reset=*/true); }

}  // namespace temper::kernels::simulated
