// The weights e^((logit - top) / temperature) of a softmax, before they are divided by their sum.
// The temperature scales differences, so no logit is ever rounded.
#pragma once

#include <float.h>

#include "rows/math/team.h"
#include "scalar/log.h"
#include "scalar/subnormal.h"

namespace pn {
namespace {

// In double, weights are 2^64 times their size, so that those of very improbable classes stay
// normal: many of them together can be all of an entropy.
template <class T>
constexpr ElementOf<T> kWeightOfTop = kIsSingle<T> ? 1 : 0x1p64;
template <class T>
constexpr ElementOf<T> kLowest = kIsSingle<T> ? -FLT_MAX : -DBL_MAX;
// This stands for an infinite difference of logits, whose weight is always 0.
template <class T>
constexpr ElementOf<T> kHugeDifference = kIsSingle<T> ? 1e30 : DBL_MAX / 2;

// `highest` and `lowest` ignore a NaN in `next`.
template <class T>
PN_FUNCTION T highest(T next, T so_far) {
#ifdef __CUDA_ARCH__
  return fmax(next, so_far);
#else
  return larger(next, so_far);
#endif
}
template <class T>
PN_FUNCTION T lowest(T next, T so_far) {
#ifdef __CUDA_ARCH__
  return fmin(next, so_far);
#else
  return smaller(next, so_far);
#endif
}

// The same as `pick`, but never a branch. A GPU's warp would take both of its sides in turn.
template <class Mask, class T>
PN_FUNCTION T select(Mask condition, T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    asm("{.reg .pred c; setp.ne.u32 c, %2, 0; selp.f32 %0, %0, %1, c;}"
        : "+f"(a)
        : "f"(b), "r"(int(condition)));
    return a;
  } else
#endif
  {
    return pick(condition, a, b);
  }
}

// A GPU's 2^x. The simulation's is as bad as that may be: off by up to 2 ULP, though exact at 0,
// and with no subnormal results.
PN_FUNCTION float rough_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  const double noise = x == 0 ? 0 : int32_t(to_bits(x) * 2654435761u) * 0x1p-54;
  const float result = float(exp2(double(x)) * (1 + noise));
  return result < FLT_MIN ? 0 : result;
#endif
}

// A float weight's relative error grows with the scaled gap below the top, by at most:
enum class Precision {
  kLow,     // 1.8e-7 of that gap
  kMiddle,  // 1.2e-7 of that gap
  kFull,    // nothing. Doubles always have at least this precision.
  kFinest   // the same. A double's comes with its rounding error, and sums lose nothing.
};

template <class T>
struct Weight {
  T value;
  T root;         // in double: a product with it may matter where the weight itself underflows
  T gap;          // below the top, but no lower than where the weight becomes 0
  T lacking = 0;  // what `value` has lost to rounding, in double with Precision::kFinest
};

// The weight of a logit that may lie very far below the top, as two factors that do not underflow.
template <class T>
struct SplitWeight {
  T value, unit;  // `unit` is a power of two, and is 1 unless the weight is tiny

  PN_FUNCTION T operator()(T x) const { return x * value * unit; }
  // The same bits for a finite x, with no product that is subnormal. A CPU is slow at those.
  PN_FUNCTION T without_underflow(T x) const {
    const T product = x * value;
    return pick(unit == 1, product, lowered(product * (unit * power_of_two<T>(kRaise<T>))));
  }
};

// In float32, weights are raised by so many octaves where they must reach far below the top. What
// is lost even then cannot matter, with any gradient that float32 takes.
constexpr int kLift = 100;

template <class T>
class Scale {
  using F = FormatOf<T>;
  // A CPU is slow at a subnormal weight, and cold rows of half types can have many equal ones. So
  // there a weight is half the power times a factor above 1, which is either normal or 0.
  static constexpr bool kHalvesPower = kIsCpuFloat<T>;
  static constexpr int kOctavesToFloor = F::kBias - kHalvesPower;

 public:
  PN_FUNCTION explicit Scale(const RowJob& job) {
    if constexpr (kIsSingle<T>) {
      t_ = job.for_float;
    } else {
      t_ = job.for_double;
    }
    floor_ = kHalvesPower ? t_.floor * (float(kOctavesToFloor) / F::kBias) : t_.floor;
    // The lowest bits of a sum with this are the exponent field of a power, which is 0 at the
    // floor.
    rounder_ =
        T(1.5) * power_of_two<T>(F::kFractionBits) + T(kOctavesToFloor + (kIsSingle<T> ? 0 : 32));
  }

  // In float32: a scale whose weights are a whole number of octaves higher, or lower. They become 0
  // that much later, or sooner. A GPU's rough exponential cannot do this.
  PN_FUNCTION Scale raised(T octaves) const {
    Scale scale = *this;
    scale.floor_ = floor_ * fused(octaves, T(1.0f / kOctavesToFloor), T(1)),
    scale.rounder_ = rounder_ + octaves;
    return scale;
  }

  // The three steps from logits to the exponent: prescaled(a) - prescaled(b), rescaled, scaled.
  PN_FUNCTION T prescaled(T logit) const { return kIsSingle<T> ? logit : logit * t_.prescale; }
  PN_FUNCTION T rescaled(T difference) const {
    return kIsSingle<T> ? difference : difference * t_.rescale;
  }
  PN_FUNCTION T scaled(T gap) const { return gap * t_.inverse; }
  // scaled(gap) + addend, where the two may cancel.
  PN_FUNCTION T scaled_plus(T gap, Pair<T> addend) const {
    const T sum = fused(gap, T(t_.inverse), addend.hi);
    return pick(magnitude(sum) < infinity<T>(), sum + fused(gap, T(t_.inverse_error), addend.lo),
                sum);
  }
  // x / temperature.
  PN_FUNCTION T divided(T x) const { return rescaled(x * (t_.inverse * t_.prescale)); }
  // A gradient is divided by the temperature in one of these two steps. float32 divides
  // the incoming gradient. In double that could overflow.
  PN_FUNCTION T divide_incoming(T g) const { return kIsSingle<T> ? divided(g) : g; }
  PN_FUNCTION T divide_slope(T slope) const { return kIsSingle<T> ? slope : divided(slope); }

  // The weight of a prescaled logit that is no higher than `top`. A NaN logit gives a NaN value.
  template <Precision kPrecision>
  PN_FUNCTION Weight<T> weigh(T logit, T top) const {
    const T difference = logit - top, whole = rescaled(difference), gap = larger(floor_, whole);
    if constexpr (std::is_same_v<T, float> && kPrecision == Precision::kLow) {
      return {rough_exp2(whole * t_.octaves), 0, gap};
    } else if constexpr (std::is_same_v<T, float> && kPrecision == Precision::kMiddle) {
      return {rough_exp2(fused(gap, t_.octaves, gap * t_.octaves_error)), 0, gap};
    } else {
      const T placed = fused(gap, T(t_.octaves), rounder_);
      const T power = from_bits<T>(to_bits(placed) << F::kFractionBits);
      const T lost = zero_where(whole <= floor_, rescaled(exact_sum(logit, -top).lo));
      if constexpr (!kIsSingle<T> && kPrecision == Precision::kFinest) {
        // The fraction is exact. All that it lacks, and the root's rounding, correct the square.
        constexpr double kLog2 = 0x1.62e42fefa39efp-1;
        const T octaves = gap * t_.octaves, fraction = octaves + (rounder_ - placed);
        const T missing = fused(gap, T(t_.octaves), -octaves) +
                          fused(lost, T(t_.octaves), gap * t_.octaves_error);
        const T tail = exp2_tail(fraction), root = fused(tail, fraction, T(1));
        const T error = fused(root * kLog2, missing, fused(tail, fraction, 1 - root)) * power;
        const T result = root * power, correction = result * (error + error);
        const T value = fused(result, result, correction);
        return {value, result, gap, fused(result, result, -value) + correction};
      }
      T fraction = fused(gap, T(t_.octaves), rounder_ - placed);
      if constexpr (!kIsSingle<T> || kPrecision != Precision::kLow) {
        fraction = fused(gap, T(t_.octaves_error), fraction);
      }
      if constexpr (!kIsSingle<T> || kPrecision >= Precision::kFull) {
        fraction = fused(lost, T(t_.octaves), fraction);
      }
      T result;
      if constexpr (kHalvesPower) {
        result = fused(twice_exp2_tail(fraction), fraction, T(2)) * power;
      } else {
        result = fused(exp2_tail(fraction), fraction, T(1)) * power;
      }
      return {kIsSingle<T> ? result : result * result, result, gap};
    }
  }

  template <Precision kPrecision = Precision::kFull>
  PN_FUNCTION SplitWeight<T> split_weight(T logit, T top) const {
    constexpr ElementOf<T> kUnit = kIsSingle<T> ? 0x1p-100 : 1 / kWeightOfTop<T>;
    static_assert(kLift == 100);
    const T weight = with_extra_range().template weigh<kPrecision>(logit, top).value;
    return {pick(weight < 1, weight, weight * kUnit), pick(weight < 1, T(kUnit), T(1))};
  }
  // The gap, but no lower than where `split_weight` becomes 0.
  PN_FUNCTION T within_reach(T gap) const { return larger(with_extra_range().floor_, gap); }

  // e^scaled(gap) in float, for a gap of either sign. It is at least 1e34 where it would overflow.
  PN_FUNCTION T exponential(T gap) const {
    return weigh<Precision::kLow>(smaller(T(t_.floor * -0.9f), gap), T(0)).value;
  }

 private:
  PN_FUNCTION Scale with_extra_range() const { return kIsSingle<T> ? raised(kLift) : *this; }

  Temperature<ElementOf<T>> t_;
  T floor_, rounder_;
};

// A CPU is slow at products that underflow, and most of a cold row's gradient would consist of
// them. So there the weights are lowered until such products start from 0, and are multiplied by
// `undo`.
template <class T>
struct Flushing {
  Scale<T> scale;
  T undo = 1;

  // Weights below `harmless` may be lost. The gradient is about `factor` times a weight.
  PN_FUNCTION Flushing(const Scale<T>& plain, [[maybe_unused]] T factor,
                       [[maybe_unused]] T harmless)
      : scale(plain) {
    if constexpr (kIsCpuFloat<T>) {
      const T most = larger(harmless * T(0x1p125), T(1));
      const auto bits = to_bits(smaller(larger(1 / larger(factor, min_normal<T>()), T(1)), most)) &
                        Float32::kExponentMask;
      undo = from_bits<T>(bits),
      scale = plain.raised(Float32::kBias - bits_from<Float32::kFractionBits>(bits));
    }
  }
};

// The factors that turn a State that float32 has found into one on the scale of float64.
template <class T>
struct FromFloat {
  using Mask = decltype(T() == T());
  Scale<T> scale;
  Mask applies;
  T of_logits, of_inverses;  // the factors for logits, and for the inverse of a sum of weights

  PN_FUNCTION FromFloat(const RowJob& job, Mask is_from_float)
      : scale(job),
        applies(is_from_float),
        of_logits(pick(applies, T(job.for_double.prescale), T(1))),
        of_inverses(pick(applies, T(1 / kWeightOfTop<T>), T(1))) {}

  // float32's may have underflowed, so it is found again.
  PN_FUNCTION SplitWeight<T> split_weight(SplitWeight<T> saved, T logit, T top) const {
    const SplitWeight<T> found = scale.split_weight(logit, top);
    return {pick(applies, found.value, saved.value), pick(applies, found.unit, saved.unit)};
  }
};

// Returns a logit that tells a top class from the others, even in a tile that has been made again
// and has rounded another way.
template <class T>
PN_FUNCTION T halfway(T second, T top) {
  const T middle = fused(second, T(0.5), top * T(0.5));
  return pick(middle < top, middle, second);
}

// The kind of a row that is defined. In float32, no difference from its top logit may overflow.
template <class T>
PN_FUNCTION T regular_unless_huge(T top) {
  if constexpr (!kIsSingle<T>) return kRegular;
  return pick(magnitude(top) < kHugeDifference<T>, T(kRegular), T(kNeedsDouble));
}

// `expm1mx` gives e^v - 1 - v for |v| below this limit. Beyond it, that is taken from two weights,
// whose errors then grow by a factor of at most 3.5, or with kWide 1.5.
template <bool kWide>
constexpr float kSeriesLimit = kWide ? 3 : 1.5;

template <bool kWide, class T>
PN_FUNCTION T expm1mx(T v) {
  if constexpr (kWide) {
    const T half = v * T(0.5), of_half = expm1mx<false>(half), excess = half + of_half;
    return fused(excess, excess, of_half + of_half);
  } else {
    return v * v * expm1mx_over_square(v);
  }
}

template <class T>
PN_FUNCTION T log1p_of(T x) {
  const Pair<T> log = log1p_of_any(x);
  return log.hi + log.lo;
}

}  // namespace
}  // namespace pn
