#include "kernels/gpu/simulated_operations.h"

#include <cmath>

#include "c10/core/impl/LocalDispatchKeySet.h"
#include "kernels/reference.h"

namespace temper::kernels::simulated {
namespace {

using at::Tensor;
using Arguments = c10::ArrayRef<c10::IValue>;
using Tensors = std::vector<Tensor>;

// self, mat1, mat2, out_dtype, beta, alpha, out.
Tensors AddProduct(Arguments a) {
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
// `options` is scale, window_size_left and window_size_right.
AttentionLayout LayoutOf(const Tensor& query, Arguments spans,
                         Arguments options, const c10::IValue& used_keys) {
  const Tensor& queries = spans[0].toTensor();
  const Tensor& keys = spans[1].toTensor();
  TORCH_CHECK(queries.scalar_type() == at::kInt && queries.is_contiguous());
  TORCH_CHECK(keys.scalar_type() == at::kInt && keys.is_contiguous());
  TORCH_CHECK(queries.numel() > 1 && keys.sizes() == queries.sizes());
  TORCH_CHECK(spans[4].toDouble() == 0);
  TORCH_CHECK(options[0].toDouble() == 1 / std::sqrt(query.size(2)));
  AttentionLayout layout{.head_dim = query.size(2),
                         .causal = spans[5].toBool(),
                         .window = options[1].toInt() + 1};
  TORCH_CHECK(layout.causal || (layout.window == 0 && options[2].toInt() < 0));
  const auto at = [](const Tensor& x, int64_t i) {
    return x[i].item<int32_t>();
  };
  const bool gaps = used_keys.isTensor() && used_keys.toTensor().defined();
  for (int64_t i = 0; i + 1 < queries.numel(); ++i) {
    const AttentionSpan& span = layout.spans.emplace_back(AttentionSpan{
        at(queries, i), at(queries, i + 1) - at(queries, i), at(keys, i),
        gaps ? at(used_keys.toTensor(), i) : at(keys, i + 1) - at(keys, i)});
    TORCH_CHECK(span.query_count <= spans[2].toInt() &&
                span.key_count <= spans[3].toInt());
  }
  TORCH_CHECK(!gaps ||
              used_keys.toTensor().numel() == std::ssize(layout.spans));
  TORCH_CHECK(at(queries, 0) == 0 && at(queries, -1) == query.size(0));
  return layout;
}

Tensors Flash(Arguments a) {
  const Attended attended = MakeReferenceKernels()->Attention(
      {Flat(a[0]), Flat(a[1]), Flat(a[2])},
      LayoutOf(a[0].toTensor(), a.slice(3), a.slice(10), a[13]));
  const Tensor unused = attended.output.new_empty({0});
  return {ShapedAs(attended.output, a[0]), attended.log_sum.t().contiguous(),
          unused, unused, unused};
}

Tensors FlashBackward(Arguments a) {
  // The twin takes gradients from autograd, which the dispatcher has turned
  // off.
  const c10::impl::ForceDispatchKeyGuard fresh(c10::default_included_set,
                                               c10::default_excluded_set);
  const std::unique_ptr<Kernels> twin = MakeReferenceKernels();
  const Qkv qkv{Flat(a[1]), Flat(a[2]), Flat(a[3])};
  const AttentionLayout layout =
      LayoutOf(a[1].toTensor(), a.slice(6), a.slice(14), {});
  const Attended attended = twin->Attention(qkv, layout);
  TORCH_CHECK(a[4].toTensor().equal(ShapedAs(attended.output, a[1])));
  TORCH_CHECK(a[5].toTensor().is_contiguous() &&
              a[5].toTensor().equal(attended.log_sum.t()));
  const Qkv d = twin->AttentionBackward(Flat(a[0]), qkv, attended, layout);
  return {ShapedAs(d.query, a[1]), ShapedAs(d.key, a[2]),
          ShapedAs(d.value, a[3])};
}

}  // namespace

std::optional<Tensors> RunCudaOnly(std::string_view name, Arguments arguments) {
  if (name == "aten::addmm.dtype_out") return AddProduct(arguments);
  if (name == "aten::_flash_attention_forward") return Flash(arguments);
  if (name == "aten::_flash_attention_backward")
    return FlashBackward(arguments);
  return std::nullopt;
}

}  // namespace temper::kernels::simulated
