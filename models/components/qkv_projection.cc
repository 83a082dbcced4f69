#include "models/components/qkv_projection.h"

#include <utility>
#include <vector>

#include "ATen/ops/cat.h"
#include "models/components/rope_table.h"

namespace temper::models {
namespace {

using at::Tensor;

// An RMSNorm that has no weight, and so is no module of the tree.
class WeightlessNorm final : public Layer {
 public:
  explicit WeightlessNorm(float epsilon) : epsilon_(epsilon) {}

  Tensor Forward(const Pass& pass, const Tensor& x, Tape* /*tape*/,
                 const Tensor& /*addend*/) override {
    return pass.kernels->Normalize(x, Settings(x));
  }

  void Backward(const Pass& pass, const Tensor& x, const Tensor& d_y,
                Tape& /*tape*/, Tensor& d_x) override {
    d_x = pass.kernels->NormalizeBackward(d_y, x, Settings(x), d_x, {});
  }

  std::vector<Parameter*> parameters() const override { return {}; }

 private:
  kernels::Norm Settings(const Tensor& x) const {
    return {x.new_ones({x.size(1)}), {}, epsilon_};
  }

  const float epsilon_;
};

Tensor Columns(const Tensor& x, int64_t begin, int64_t count) {
  return x.narrow(1, begin, count).contiguous();
}

}  // namespace

QkvProjection::QkvProjection(AttentionSpec spec, Parts parts,
                             const std::string& path, ModelBuilder& builder)
    : spec_(std::move(spec)),
      parts_(parts),
      query_width_(spec_.num_heads * spec_.head_dim),
      key_width_(spec_.num_kv_heads * spec_.head_dim) {
  const auto linear = [&](const char* name, int64_t out, bool bias) {
    return builder.Linear(path, name, builder.hidden_size(), out, bias);
  };
  if (spec_.fused) {
    fused_ =
        linear("qkv_proj", query_width_ + 2 * key_width_, spec_.query_bias);
    return;
  }
  const auto declare_queries = [&] {
    if (parts == Parts::kKeysAndValues) return;
    query_ = linear("q_proj", (spec_.output_gate ? 2 : 1) * query_width_,
                    spec_.query_bias);
  };
  if (!spec_.query_last) declare_queries();
  if (parts != Parts::kQueries) {
    key_ = linear("k_proj", key_width_, spec_.key_bias);
    if (!spec_.values_from_keys) {
      value_ = linear("v_proj", key_width_, spec_.value_bias);
    }
  }
  if (spec_.query_last) declare_queries();
}

void QkvProjection::DeclareNormsAndRope(const std::string& path,
                                        ModelBuilder& builder) {
  if (spec_.rope) rope_ = RopeTable::Shared(*spec_.rope, builder);
  if (!spec_.qk_norm) return;
  const NormSpec& norm = *spec_.qk_norm;
  const auto declare = [&](const char* prefix, int64_t width) {
    return builder.Norm(path, norm.Named(prefix + norm.name),
                        spec_.norm_across_heads ? width : spec_.head_dim);
  };
  if (parts_ != Parts::kKeysAndValues)
    query_norm_ = declare("q_", query_width_);
  if (parts_ == Parts::kQueries) return;
  key_norm_ = declare("k_", key_width_);
  if (spec_.value_norm) {
    value_norm_ = std::make_unique<WeightlessNorm>(norm.epsilon);
  }
}

QkvProjection::Heads QkvProjection::Forward(const Pass& pass, const Tensor& x,
                                            Tape* tape) const {
  Heads heads;
  auto& [query, key, value, sinks] = heads.qkv;
  const Tensor input = pass.kernels->Downcast(x);
  if (fused_) {
    const Tensor all = (*fused_)(pass, input, tape);
    query = Columns(all, 0, query_width_);
    key = Columns(all, query_width_, key_width_);
    value = Columns(all, query_width_ + key_width_, key_width_);
  }
  if (key_) {
    key = (*key_)(pass, input, tape);
    value = value_ ? (*value_)(pass, input, tape) : key;
  }
  if (query_) query = (*query_)(pass, input, tape);
  if (query_ && spec_.output_gate) {
    const int64_t size = spec_.head_dim;
    const Tensor both = InRowsOf(2 * size, query);
    query = InRowsOf(query_width_, Columns(both, 0, size));
    heads.gate = InRowsOf(query_width_, Columns(both, size, size));
  }
  query = NormHeads(pass, query_norm_, query, tape);
  key = NormHeads(pass, key_norm_, key, tape);
  value = NormHeads(pass, value_norm_, value, tape);
  if (rope_) rope_->Rotate(pass, heads.qkv, spec_.head_dim, /*backward=*/false);
  return heads;
}

void QkvProjection::Backward(const Pass& pass, Component::Input input, Heads d,
                             Tape& tape, Tensor& d_x) const {
  auto& [query, key, value, sinks] = d.qkv;
  if (rope_) rope_->Rotate(pass, d.qkv, spec_.head_dim, /*backward=*/true);
  query = NormHeadsBackward(pass, query_norm_, query, tape);
  key = NormHeadsBackward(pass, key_norm_, key, tape);
  value = NormHeadsBackward(pass, value_norm_, value, tape);
  if (query_ && spec_.output_gate) {
    const int64_t size = spec_.head_dim;
    query =
        InRowsOf(2 * query_width_,
                 at::cat({InRowsOf(size, query), InRowsOf(size, d.gate)}, 1));
  }
  if (key_ && !value_) pass.kernels->Add(value, key);

  const Tensor x =
      AnyTrains({fused_.get(), query_.get(), key_.get(), value_.get()})
          ? input()
          : Tensor();
  if (fused_) {
    fused_->Backward(pass, x, at::cat({query, key, value}, 1), tape, d_x);
  }
  if (query_) query_->Backward(pass, x, query, tape, d_x);
  if (key_) key_->Backward(pass, x, key, tape, d_x);
  if (value_) value_->Backward(pass, x, value, tape, d_x);
}

int64_t QkvProjection::Saved(int64_t saved_bytes) const {
  // Each norm saves its input. Two norms of one input share it, unless saving
  // converts it.
  const bool own_values = value_norm_ && (value_ || saved_bytes != 4);
  const int64_t elements = (query_norm_ ? query_width_ : 0) +
                           (key_norm_ ? key_width_ : 0) +
                           (own_values ? key_width_ : 0);
  return elements * saved_bytes +
         SavedBy({fused_.get(), query_.get(), key_.get(), value_.get()});
}

Tensor QkvProjection::NormHeads(const Pass& pass, const LayerPointer& norm,
                                const Tensor& x, Tape* tape) const {
  if (!norm) return x;
  if (tape) tape->Save(&norm, {pass.kernels->Downcast(x)});
  return (*norm)(pass, ByNorm(x), tape).view_as(x);
}

Tensor QkvProjection::NormHeadsBackward(const Pass& pass,
                                        const LayerPointer& norm,
                                        const Tensor& d_y, Tape& tape) const {
  if (!norm) return d_y;
  const Tensor x = pass.kernels->Restore(tape.Take(&norm)[0]);
  Tensor d_x;
  norm->Backward(pass, ByNorm(x), ByNorm(d_y), tape, d_x);
  return d_x.view_as(x);
}

}  // namespace temper::models
