#include "kernels/gpu/simulated_aten.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "ATen/EmptyTensor.h"
#include "ATen/TensorOperators.h"
#include "ATen/core/dispatch/Dispatcher.h"
#include "ATen/detail/PrivateUse1HooksInterface.h"
#include "ATen/ops/_reshape_alias_native.h"
#include "ATen/ops/as_strided_native.h"
#include "ATen/ops/empty.h"
#include "ATen/ops/from_blob.h"
#include "ATen/ops/view_native.h"
#include "c10/core/impl/DeviceGuardImplInterface.h"
#include "kernels/kernels.h"
#include "torch/library.h"

namespace temper::kernels::simulated {
namespace {

using at::Tensor;

constexpr at::DeviceType kType = at::kPrivateUse1;
constexpr c10::DispatchKey kKey = c10::DispatchKey::PrivateUse1;

std::atomic<int64_t> blocking_calls = 0;
std::atomic<int64_t> operations = 0;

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
             std::optional<at::Layout> /*options*/,
             std::optional<at::Device> /*device*/, std::optional<bool> /*pin*/,
             std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &Allocator::Get(),
                                   c10::DispatchKeySet(kKey),
                                   type.value_or(at::kFloat), format);
}

Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides,
                    std::optional<at::ScalarType> type,
                    std::optional<at::Layout> /*options*/ = {},
                    std::optional<at::Device> /*device*/ = {},
                    std::optional<bool> /*pin*/ = {}) {
  return at::detail::empty_strided_generic(sizes, strides, &Allocator::Get(),
                                           c10::DispatchKeySet(kKey),
                                           type.value_or(at::kFloat));
}

// Operations resize only their outputs, so growing need not keep the contents.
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
  ++(from.is_cpu() || to.is_cpu() ? blocking_calls : operations);
  OnHost(to).copy_(OnHost(from));
  return to;
}

using Arguments = c10::ArrayRef<c10::IValue>;
using Tensors = std::vector<Tensor>;

// CPU versions of the ATen operations that exist only on CUDA. Each checks the
// same preconditions as LibTorch's, and takes its arguments in schema order.

// self, mat1, mat2, out_dtype, beta, alpha, out.
Tensors AddMatmul(Arguments a) {
  const Tensor& out = a[6].toTensor();
  TORCH_CHECK(a[1].toTensor().scalar_type() == at::kBFloat16 &&
              a[2].toTensor().scalar_type() == at::kBFloat16 &&
              a[3].toScalarType() == at::kFloat &&
              out.scalar_type() == at::kFloat);
  return {out.copy_(a[0].toTensor().addmm(a[1].toTensor().to(at::kFloat),
                                          a[2].toTensor().to(at::kFloat),
                                          a[4].toScalar(), a[5].toScalar()))};
}

// [tokens, heads, head size] in bf16, as [tokens, all] in fp32.
Tensor Flat(const c10::IValue& argument) {
  const Tensor& x = argument.toTensor();
  TORCH_CHECK(x.scalar_type() == at::kBFloat16 && x.dim() == 3);
  TORCH_CHECK(x.stride(2) == 1 && x.size(2) % 8 == 0 && x.size(2) <= 256);
  return x.to(at::kFloat).flatten(1);
}

Tensor ShapedAs(const Tensor& flat, const c10::IValue& model) {
  return flat.to(at::kBFloat16).view(model.toTensor().sizes());
}

// `spans` is cum_seq_q, cum_seq_k, max_q, max_k, dropout_p and is_causal.
// `extras` is scale, window_size_left and window_size_right.
AttentionOptions OptionsOf(const Tensor& query, Arguments spans,
                           Arguments extras, const c10::IValue& used_keys) {
  const Tensor& queries = spans[0].toTensor();
  const Tensor& keys = spans[1].toTensor();
  TORCH_CHECK(queries.scalar_type() == at::kInt && queries.is_contiguous());
  TORCH_CHECK(keys.scalar_type() == at::kInt && keys.is_contiguous());
  TORCH_CHECK(queries.numel() > 1 && keys.sizes() == queries.sizes());
  TORCH_CHECK(spans[4].toDouble() == 0);
  AttentionOptions options{.head_dim = query.size(2),
                           .causal = spans[5].toBool(),
                           .window = extras[1].toInt() + 1,
                           .scale = extras[0].toDouble()};
  TORCH_CHECK(options.causal || (options.window == 0 && extras[2].toInt() < 0));
  const auto at = [](const Tensor& x, int64_t i) {
    return x[i].item<int32_t>();
  };
  const bool gaps = used_keys.isTensor() && used_keys.toTensor().defined();
  for (int64_t i = 0; i + 1 < queries.numel(); ++i) {
    const AttentionSpan& span = options.spans.emplace_back(AttentionSpan{
        at(queries, i), at(queries, i + 1) - at(queries, i), at(keys, i),
        gaps ? at(used_keys.toTensor(), i) : at(keys, i + 1) - at(keys, i)});
    TORCH_CHECK(span.query_count <= spans[2].toInt() &&
                span.key_count <= spans[3].toInt());
  }
  TORCH_CHECK(!gaps ||
              used_keys.toTensor().numel() == std::ssize(options.spans));
  TORCH_CHECK(at(queries, 0) == 0 && at(queries, -1) == query.size(0));
  return options;
}

Tensors Flash(Arguments a) {
  const AttentionResult result = MakeReferenceKernels()->Attention(
      {Flat(a[0]), Flat(a[1]), Flat(a[2])},
      OptionsOf(a[0].toTensor(), a.slice(3), a.slice(10), a[13]));
  const Tensor unused = result.output.new_empty({0});
  return {ShapedAs(result.output, a[0]), result.logsumexp.t().contiguous(),
          unused, unused, unused};
}

// Like FlashAttention, it trusts the output and the `logsumexp` that it is
// given, which is how attention sinks reach it.
Tensors FlashBackward(Arguments a) {
  const AttentionOptions options =
      OptionsOf(a[1].toTensor(), a.slice(6), a.slice(14), {});
  // Each is [heads, tokens, head size].
  const auto by_head = [&](int i) {
    return Flat(a[i]).view(a[i].toTensor().sizes()).transpose(0, 1);
  };
  const Tensor d_output = by_head(0);
  const Tensor query = by_head(1).mul(a[14].toDouble());
  const int64_t group = query.size(0) / a[2].toTensor().size(1);
  const Tensor key = by_head(2).repeat_interleave(group, 0);
  const Tensor value = by_head(3).repeat_interleave(group, 0);
  const Tensor& logsumexp = a[5].toTensor();
  TORCH_CHECK(logsumexp.is_contiguous() &&
              logsumexp.sizes() == query.sizes().slice(0, 2));

  const Tensor seen = query.new_zeros({query.size(1), key.size(1)}, at::kBool);
  for (const AttentionSpan& span : options.spans) {
    const Tensor block = seen.narrow(0, span.query_begin, span.query_count)
                             .narrow(1, span.key_begin, span.key_count)
                             .fill_(true);
    const int64_t earlier = span.key_count - span.query_count;
    if (options.causal) block.tril_(earlier);
    if (options.window > 0) block.triu_(earlier - options.window + 1);
  }
  const Tensor weights = (query.matmul(key.mT()) - logsumexp.unsqueeze(2))
                             .exp()
                             .masked_fill(~seen, 0);
  const Tensor d_scores =
      weights * (d_output.matmul(value.mT()) -
                 d_output.mul(by_head(4)).sum(2, /*keepdim=*/true));
  const auto result = [](const Tensor& x, int64_t heads_a_sum) {
    return x.unflatten(0, {-1, heads_a_sum})
        .sum(1)
        .transpose(0, 1)
        .to(at::kBFloat16)
        .contiguous();
  };
  return {result(d_scores.matmul(key) * a[14].toDouble(), 1),
          result(d_scores.mT().matmul(query), group),
          result(weights.mT().matmul(d_output), group)};
}

// Returns nothing if `name` is not one of those operations.
std::optional<Tensors> RunCudaOnly(std::string_view name, Arguments arguments) {
  if (name == "aten::addmm.dtype_out") return AddMatmul(arguments);
  if (name == "aten::_flash_attention_forward") return Flash(arguments);
  if (name == "aten::_flash_attention_backward")
    return FlashBackward(arguments);
  return std::nullopt;
}

// Runs any other operation on the CPU, over the same memory.
class HostCall {
 public:
  static void Run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
    ++operations;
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

// Autograd asks a device for streams and events. Here work is done at once.
struct Guard final : c10::impl::NoOpDeviceGuardImpl<kType> {
  at::Device getDevice() const override { return {kType, 0}; }
  c10::Stream getStream(at::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, getDevice());
  }
  void record(void** /*event*/, const c10::Stream& /*stream*/,
              c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override {
    return true;
  }
};

void Install() {
  c10::register_privateuse1_backend("simulated");
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(kType, &Allocator::Get());
  c10::impl::DeviceGuardImplRegistrar(kType, new Guard);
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

int64_t Operations() { return operations; }

MemoryStats Memory() { return Allocator::Get().Count(0); }

void ResetPeak() { Allocator::Get().Count(0, /*reset=*/true); }

}  // namespace temper::kernels::simulated
