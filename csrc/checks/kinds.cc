#include "checks/kinds.h"

#include "elementwise/cuda/shortcuts.h"

namespace pn {
namespace {

template <class K, class F>
typename K::In input(const uint64_t* inputs, int index) {
  const auto bits = typename F::Bits(index < K::kInputs ? inputs[index] : 0);
  if constexpr (K::kArithmetic) return widen<F>(bits);
  return bits;
}

// One copy serves float32 and the half types.
template <class K, class In = typename K::In>
__attribute__((noinline)) auto carefully(In x, In y, In g, In ggx, In ggy) {
  return K::apply(x, y, g, ggx, ggy);
}

template <class F>
uint64_t rounded(double total) {
  return narrow<F>(Wide<F>(total));
}

template <class K, class F>
Outcome apply(const uint64_t* inputs) {
  const auto in = [=](int index) { return input<K, F>(inputs, index); };
  const auto value = carefully<K>(in(0), in(1), in(2), in(3), in(4));
  if constexpr (K::kArithmetic) return {rounded<F>(value), double(value)};
  return {uint64_t(value), 0};
}

template <class K, class F>
std::optional<double> attempt_of(const uint64_t* inputs) {
  const auto in = [=](int index) { return input<K, F>(inputs, index); };
  const auto shortcut = attempt(K(), in(0), in(1), in(2));
  return shortcut.is_valid ? std::optional<double>(shortcut.value) : std::nullopt;
}

}  // namespace

std::optional<Kind> find_kind(int op, int part, int dtype) {
  Kind kind = {};
  kind.op = op, kind.part = part, kind.dtype = dtype;
  const bool found = visit_kernel(pn_call{op, part, dtype, {}, {}}, [&](auto kernel, auto format) {
    using K = decltype(kernel);
    using F = decltype(format);
    kind.input_count = K::kInputs;
    kind.input_size = sizeof(typename F::Bits), kind.output_size = sizeof(ResultOf<K, F>);
    if constexpr (F::kIsFloat) {
      kind.sign = F::kSign, kind.min_normal = F::kMinNormal, kind.one = F::kOne;
      kind.top = F::kTop, kind.nan = F::kNaN;
    }
    kind.apply = apply<K, F>;
    if constexpr (K::kArithmetic) kind.rounded = rounded<F>;
    if constexpr (kCanAttempt<K>) kind.attempt = attempt_of<K, F>;
  });
  return found ? std::optional(kind) : std::nullopt;
}

std::vector<Kind> every_kind() {
  std::vector<Kind> kinds;
  for (int op = 0; op < PN_OP_COUNT; ++op) {
    for (int part = 0; part < PN_PART_COUNT; ++part) {
      for (int dtype = 0; dtype < PN_DTYPE_COUNT; ++dtype) {
        if (const auto kind = find_kind(op, part, dtype)) kinds.push_back(*kind);
      }
    }
  }
  return kinds;
}

}  // namespace pn
