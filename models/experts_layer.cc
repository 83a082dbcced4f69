#include "models/experts_layer.h"

namespace temper::models {

using at::Tensor;
using kernels::Matrix;
using kernels::Product;

ExpertsLayer::ExpertsLayer(const ExpertStack& stack,
                           std::vector<Parameter*> matrices)
    : stack_(stack), matrices_(std::move(matrices)) {
  for (Parameter* matrix : matrices_) {
    matrix->product = stack.transposed ? Parameter::Product::kPlain
                                       : Parameter::Product::kTransposed;
  }
}

Tensor ExpertsLayer::Forward(const Pass& pass, const Tensor& x, Tape* /*tape*/,
                             const Tensor& /*addend*/) {
  return Project(pass, x, {});
}

void ExpertsLayer::Backward(const Pass& pass, const Tensor& x,
                            const Tensor& d_y, Tape& /*tape*/, Tensor& d_x) {
  for (int64_t part = 0; matrices_[0]->trainable && part < stack_.parts;
       ++part) {
    pass.GroupedMatmul([&](const ExpertRows& rows) -> Product {
      Tensor left = Part(rows.Of(d_y), part);
      Tensor right = rows.Of(x);
      if (stack_.transposed) std::swap(left, right);
      return {
          {{left.t(), right}}, At(rows, part).gradient, {.accumulate = true}};
    });
  }
  ProjectBack(pass, d_y, {}, d_x);
}

Tensor ExpertsLayer::Project(const Pass& pass, const Tensor& x,
                             const Update& update) const {
  Tensor y = x.new_empty({x.size(0), stack_.out});
  for (int64_t part = 0; part < stack_.parts; ++part) {
    pass.GroupedMatmul([&](const ExpertRows& rows) {
      Product product{
          {{rows.Of(x), Oriented(At(rows, part).matrix()).Transposed()}},
          Part(rows.Of(y), part)};
      if (update.low.defined()) {
        const Matrix factor = Part(update.factors[rows.expert], part, 0);
        product.operands.push_back({rows.Of(update.low), factor.Transposed()});
      }
      return product;
    });
  }
  return y;
}

void ExpertsLayer::ProjectBack(const Pass& pass, const Tensor& d_y,
                               const Update& update, Tensor& d_x) const {
  const bool adds = d_x.defined();
  if (!adds) d_x = d_y.new_empty({d_y.size(0), stack_.in});
  for (int64_t part = 0; part < stack_.parts; ++part) {
    pass.GroupedMatmul([&](const ExpertRows& rows) {
      Product product{{{Part(rows.Of(d_y), part),
                        Oriented(At(rows, part).matrix_for_backward())}},
                      rows.Of(d_x),
                      {.accumulate = adds || part > 0}};
      if (update.low.defined() && part + 1 == stack_.parts) {
        product.operands.push_back(
            {rows.Of(update.low), update.factors[rows.expert]});
      }
      return product;
    });
  }
}

Matrix ExpertsLayer::Oriented(const Matrix& stored) const {
  return stack_.transposed ? stored.Transposed() : stored;
}

Tensor ExpertsLayer::Part(const Tensor& x, int64_t part,
                          int64_t dimension) const {
  const int64_t width = stack_.out / stack_.parts;
  return x.narrow(dimension, part * width, width);
}

}  // namespace temper::models
