// The accumulator for broadcast gradients: a double and the rounding errors that it has shed.
// With about 100 bits, the order of the terms all but never reaches the rounded total.
#pragma once

#include "scalar/bits.h"

namespace pn {

struct Sum {
  double value, error;
};

namespace {

PN_FUNCTION Sum plus(Sum sum, double term) {
  const Pair<double> next = exact_sum(sum.value, term);
  return {next.hi, sum.error + next.lo};
}

PN_FUNCTION Sum plus(Sum a, Sum b) { return plus(Sum{a.value, a.error + b.error}, b.value); }

// The error of an infinite sum is NaN.
PN_FUNCTION double total(Sum sum) {
  return pick(magnitude(sum.value) < infinity<double>(), sum.value + sum.error, sum.value);
}

}  // namespace
}  // namespace pn
