#pragma once

#include "scalar/bits.h"

namespace pn {
namespace {

template <class T, class... Rest>
PN_FUNCTION T horner([[maybe_unused]] T z, ElementOf<T> first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return T(first);
  } else {
    return fused(horner(z, rest...), z, T(first));
  }
}

// Two terms at a time, which halves the chain of steps that wait for each other.
template <class T, class... Rest>
PN_FUNCTION T in_pairs(T z, [[maybe_unused]] T square, ElementOf<T> first, ElementOf<T> second,
                       Rest... rest) {
  const T pair = horner(z, first, second);
  if constexpr (sizeof...(rest) == 0) {
    return pair;
  } else if constexpr (sizeof...(rest) == 1) {
    return fused(T(rest...), square, pair);
  } else {
    return fused(in_pairs(z, square, rest...), square, pair);
  }
}

// From the constant term up. The two leading terms, whose roundings matter, go by Horner's rule.
template <class T, class... Rest>
PN_FUNCTION T polynomial(T z, ElementOf<T> first, ElementOf<T> second, Rest... rest) {
  if constexpr (sizeof...(rest) < 7) {
    return horner(z, first, second, rest...);
  } else {
    return fused(fused(in_pairs(z, z * z, rest...), z, T(second)), z, T(first));
  }
}

}  // namespace
}  // namespace pn
