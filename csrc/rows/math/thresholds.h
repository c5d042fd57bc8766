// When a row leaves float32 and is computed again in float64. Each limit has its reason beside it.
#pragma once

namespace pn {
namespace {

// Where the other classes add up to less than this, the top one is kept apart in the gradients of
// KL and JS. Its probability then counts as 1, even if the others are some hundred times higher in
// q.
constexpr double kSlightRest = 1e-9;

// A class whose weight is below this share of the second highest one's adds nothing to the error of
// a gradient, which is relative to the row's largest.
constexpr double kHarmlessWeight = 0x1p-24;

// A top class that leads by less than this scaled gap takes the other classes' formula in a
// gradient. Its probability is then below 0.88, so at most three bits cancel.
constexpr double kLeadOfLoneTop = 2;

// No float32 weight has a scaled gap that is larger than this.
constexpr double kDeepestGap = 100;

// Slopes are at most about 1e20 in float32, so their products with a gradient below this are
// finite.
constexpr double kLargestGradient = 1e15;

// The entropy's gradient is about as large as the moment about the second highest logit. It is
// below this only if the top is tied, and it then consists of weights that may have underflowed.
constexpr double kLeastMoment = 1e-24;

// KL's terms are squares of differences, times weights. Below this, terms that matter come from
// weights with large gaps, and so with large errors. The top class's lead does not count here.
constexpr double kLeastDivergence = 1e-15;
// Above this, KL's gradient times kLargestGradient could overflow.
constexpr double kLargestDivergence = 1e15;
// The top class's gradient must be at least this share of 1 + KL. Otherwise it consists of weights
// that have underflowed, times large differences.
constexpr double kLeastTopSlope = 1e-24;
// Nearer than this to the result's overflow, float32 cannot tell on which side KL lies.
constexpr double kShareOfOverflow = 0.99;
// An improbable class may lie this many times 1 + KL lower in q than in p. Further down, it makes a
// large term of a tiny weight, so kLeastDivergence and kLeastTopSlope grow in proportion.
constexpr double kWidestSpread = 128;
// The top class's gradient is then a difference of terms that may be this much larger.
constexpr double kMostCancellation = 32;
// Rounding a part's mean costs float32's precision times the part's moment. That stays within the
// bound while the moment is at most this many times 1 + KL.
constexpr double kLargestMoment = 16;

// JS takes the mean of u for c while KL is below this, which is some ten times the error of a sum
// of weights. Its relative error is then of this size too.
constexpr double kLargestKlOfMean = 2e-6;
// Above this share of its highest value, JS's gradient is a small difference of large logarithms.
// Such rows hardly overlap, and are read a third time.
constexpr double kLargestShareOfJs = 0.95;
// Their weights are then raised by e to this power, which is 2^48, by lowering the top logit.
constexpr double kOverlapLift = 33.3;
// A logit of this many times that step still takes it to within 1%.
constexpr double kLargestLiftedLogit = 1e5;
// Below this overlap, the slopes may be subnormal numbers. Their absolute error is within the bound
// only up to this incoming gradient over the temperature.
constexpr double kFaintOverlap = 1e-30, kLargestGradientOfFaintOverlap = 256;

}  // namespace
}  // namespace pn
