// When a row leaves float32 and is computed again in float64. Each limit has its reason beside it.
#pragma once

namespace pn {
namespace {

// A float32 weight below 1e-38 underflows. The other classes' weights must add up to this much, so
// that even ten million lost weights stay within the error bound.
constexpr double kLeastRest = 1e-26;

// Slopes are at most about 1e20 in float32, so their products with a gradient below this are
// finite.
constexpr double kLargestGradient = 1e15;

// KL's terms are squares of differences, times weights. Below this, terms that matter underflow.
constexpr double kLeastDivergence = 1e-15;
// Above this, KL's gradient times kLargestGradient could overflow.
constexpr double kLargestDivergence = 1e15;
// The top class's gradient must be at least this share of 1 + KL. Otherwise it consists of weights
// that have underflowed, times large differences.
constexpr double kLeastTopSlope = 1e-24;
// Nearer than this to the result's overflow, float32 cannot tell on which side KL lies.
constexpr double kShareOfOverflow = 0.99;
// An improbable class may lie this many times 1 + KL lower in q than in p. Further down, its
// logarithm and KL cancel by more than the gradient's bound allows.
constexpr double kWidestSpread = 128;
// Rounding a part's mean costs float32's precision times the part's moment. That stays within the
// bound while the moment is at most this many times 1 + KL.
constexpr double kLargestMoment = 16;

// Without a small KL, JS's error is absolute. It is within the bound for a JS above this, times
// both weights.
constexpr float kLeastJsWithoutKl = 2e-3f;
// Above this share of its highest value, JS's gradient is a small difference of large logarithms.
constexpr double kLargestShareOfJs = 0.95;

}  // namespace
}  // namespace pn
