// The two log-densities that pn.distribution is made of, in float64 and in the form that
// derivatives.h describes. Both are
//
//   c log m - m - lgamma(c + 1):
//
// that of Poisson(m) at the count c, and that of Gamma(c + 1, 1) at m. Those three terms cancel for
// large c. Stirling's series turns them into kl_div(c, m) and a few small numbers, which do not.
#pragma once

#include "elementwise/math/derivatives.h"
#include "scalar/log_ratio.h"

namespace pn {
namespace {

// The series are asymptotic, and serve from 8 on. A smaller c is raised by 8, with
//   lgamma(c + 1) = lgamma(c + 9) - log((c + 1) (c + 2) ... (c + 8)).
template <class T>
struct Stirling {
  // c and c + 1 are both given, since either may have digits that the other has lost.
  T c, first_factor, z, inverse;

  static PN_FUNCTION Stirling of(T c, T c_plus_one) {
    const T z = pick(c < 8, c + 8, c);
    return {c, c_plus_one, z, 1 / z};
  }
  PN_FUNCTION auto is_raised() const { return c < 8; }

  // lgamma(z + 1) - (z log z - z + log(2 pi z) / 2)
  PN_FUNCTION T error() const {
    return inverse * polynomial(inverse * inverse, 1. / 12, -1. / 360, 1. / 1260, -1. / 1680,
                                1. / 1188, -691. / 360360, 1. / 156, -3617. / 122400);
  }
  // (c + 2) ... (c + 8), and its derivative. Factors that lie opposite are paired.
  PN_FUNCTION T other_factors() const {
    const T middle = c + 5, square = middle * middle;
    return middle * (square - 1) * (square - 4) * (square - 9);
  }
  PN_FUNCTION T other_factors_slope() const {
    const T middle = c + 5;
    return horner(middle * middle, -36, 147, -70, 7);
  }

  // lgamma(c + 1) - (c log z - c)
  PN_FUNCTION T remainder() const {
    constexpr double kExpOfMinus8 = 0x1.5fc21041027adp-12, kTwoPi = 6.283185307179586;
    const T square = z * z, fourth = square * square;
    const T scale = fourth * fourth * kExpOfMinus8 / other_factors();
    const Pair<T> of_raise = log_of(ratio_of(scale, first_factor));
    const Pair<T> log = log_in<false>(interval_of(z * kTwoPi));
    const T small = fused(log.lo, T(0.5), error() + zero_where(!is_raised(), of_raise.lo));
    return fused(log.hi, T(0.5), zero_where(!is_raised(), of_raise.hi)) + small;
  }
  // digamma(c + 1) - log z
  PN_FUNCTION T digamma_remainder() const {
    const T tail = polynomial(inverse * inverse, -1. / 12, 1. / 120, -1. / 252, 1. / 240, -1. / 132,
                              691. / 32760, -1. / 12, 3617. / 8160);
    const T others = other_factors();
    const T of_raise = fused(other_factors_slope(), first_factor, others) / (others * first_factor);
    return fused(inverse, fused(inverse, tail, T(0.5)), -zero_where(!is_raised(), of_raise));
  }
  // trigamma(c + 1)
  PN_FUNCTION T trigamma() const {
    const T tail = polynomial(inverse * inverse, 1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66,
                              -691. / 2730, 7. / 6, -3617. / 510);
    T of_raise = 0;
    PN_ROLLED
    for (int j = 0; j < 8; ++j) of_raise = of_raise + 1 / ((first_factor + j) * (first_factor + j));
    return fused(inverse * inverse, fused(inverse, tail, T(-0.5)), inverse) +
           zero_where(!is_raised(), of_raise);
  }
};

// x is the value, and y the parameter. A negative value gives -inf, and a bad parameter NaN. Where
// the result is infinite, every derivative is 0.
template <bool kIsGamma>
struct LogDensity {
  // A rate is given as it is, but a gamma value is a product that float32 would round.
  static constexpr bool kTakesFloat = !kIsGamma;

  template <class T>
  struct Point {
    Stirling<T> series;
    T c, m;
    decltype(T() < T()) is_undefined, is_inside, is_origin;

    static PN_FUNCTION Point of(T x, T y) {
      const T c = kIsGamma ? y - 1 : x, m = kIsGamma ? x : y;
      const auto is_undefined = any(is_nan(x), !(kIsGamma ? y > 0 : y >= 0));
      return {Stirling<T>::of(c, kIsGamma ? y : x + 1),
              c,
              m,
              is_undefined,
              all(x >= 0, c < infinity<T>(), is_positive_finite(m)),
              all(c == 0, m == 0)};
    }
    PN_FUNCTION T defined(T inside, T at_origin, T elsewhere) const {
      const T result = pick(is_inside, inside, pick(is_origin, at_origin, elsewhere));
      return pick(is_undefined, not_a_number<T>(), result);
    }
    PN_FUNCTION T gradient(T g, T inside, T at_origin) const {
      return defined(zero_where(g == 0, g * inside), g * at_origin, T(0));
    }
    PN_FUNCTION T toward_c(T g) const {
      const Pair<T> log = log_of(ratio_of(m, series.z));
      return gradient(g, log.hi + (log.lo - series.digamma_remainder()), T(0));
    }
    PN_FUNCTION T toward_m(T g) const { return gradient(g, (c - m) / m, T(-1)); }
  };

  template <class T>
  static PN_FUNCTION T value(T x, T y) {
    const Point<T> at = Point<T>::of(x, y);
    const Ratio<T> ratio = ratio_of(at.series.z, at.m);
    const Pair<T> log = log_of(ratio);
    const T excess = at.c - at.m, of_raised = fused(at.c, log.lo, fused(at.c, log.hi, -excess));
    const T main = pick(at.series.is_raised(), of_raised, divergence(at.c, excess, ratio));
    const T inside = pick(at.c == 0, -at.m, -main - at.series.remainder());
    const auto is_pole = all(x >= 0, at.c < 0, at.m == 0);
    return at.defined(inside, T(0), pick(is_pole, infinity<T>(), -infinity<T>()));
  }
  template <class T>
  static PN_FUNCTION T grad_x(T x, T y, T g) {
    return kIsGamma ? Point<T>::of(x, y).toward_m(g) : Point<T>::of(x, y).toward_c(g);
  }
  template <class T>
  static PN_FUNCTION T grad_y(T x, T y, T g) {
    return kIsGamma ? Point<T>::of(x, y).toward_c(g) : Point<T>::of(x, y).toward_m(g);
  }
  template <class T>
  static PN_FUNCTION Curvature<T> curvature(T x, T y) {
    const Point<T> at = Point<T>::of(x, y);
    const auto inside = [&](Scaled<T> s) PN_INLINED {
      return Scaled<T>{at.defined(s.fraction, T(0), T(0)), zero_where(!at.is_inside, s.exponent)};
    };
    const Scaled<T> m = scaled(at.m), cc = inside(scaled(-at.series.trigamma()));
    const Scaled<T> mm = inside(-scaled(at.c) / m / m);
    return {kIsGamma ? mm : cc, inside(scaled(T(1)) / m), kIsGamma ? cc : mm};
  }
};

struct PoissonLogDensity : LogDensity<false> {};
struct GammaLogDensity : LogDensity<true> {};

}  // namespace
}  // namespace pn
