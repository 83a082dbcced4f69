#include "kernels/cpu/dropout.h"

#include <array>

#include "kernels/cpu/workers.h"

#define HWY_TARGET_INCLUDE "kernels/cpu/dropout.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace temper::kernels::cpu::HWY_NAMESPACE {
namespace {

template <bool kAccumulate, typename T>
void DropRows(const Stored in, const DropoutRow* rows, int64_t column,
              float factor, const View out) {
  for (int64_t row = 0; row < in.rows; ++row) {
    const DropoutRow bits = rows[row];
    ForLanes(in.columns, [&](Lanes l) TEMPER_INLINE {
      // The compiler vectorises this loop.
      std::array<uint32_t, kLanes> kept;
      for (uint32_t i = 0; i < kLanes; ++i) {
        kept[i] =
            bits.Keeps(static_cast<uint32_t>(column + l.at) + i) ? ~0U : 0U;
      }
      const Vec rest =
          hn::And(l.Load(in.Row<T>(row)) * Splat(factor),
                  hn::BitCast(kFloats, hn::LoadU(kWords, kept.data())));
      l.Store(kAccumulate ? l.Load(out[row]) + rest : rest, out[row]);
    });
  }
}

template <bool kAccumulate>
void Drop(const Stored& in, const DropoutRow* rows, int64_t column,
          float factor, const View& out) {
  WithElement(in, [&]<typename T>() {
    DropRows<kAccumulate, T>(in, rows, column, factor, out);
  });
}

}  // namespace
}  // namespace temper::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace temper::kernels::cpu {

Dropout::Dropout(CpuIsa isa, float probability, uint64_t module_key,
                 absl::Span<const int64_t> token_keys)
    : isa_(isa), factor_(1 / (1 - probability)) {
  rows_.reserve(token_keys.size());
  for (const int64_t key : token_keys) {
    rows_.emplace_back(probability, module_key, key);
  }
}

void Dropout::Apply(const Stored& block, int64_t row, int64_t column,
                    const View& out, bool accumulate) const {
  (accumulate ? TEMPER_FOR_ISA(isa_, Drop<true>)
              : TEMPER_FOR_ISA(isa_, Drop<false>))(block, rows_.data() + row,
                                                   column, factor_, out);
}

}  // namespace temper::kernels::cpu
#endif  // HWY_ONCE
