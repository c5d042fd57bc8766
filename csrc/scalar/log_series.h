// Written by tools/log_coefficients.py; do not edit.
// Q(z), where log((2 + u) / (2 - u)) = u + u^3 Q(u^2) and |u| <= 0.4.
#pragma once

#include "scalar/bits.h"

namespace pn {
namespace {

// Adds at most 2^-30.9 to the relative error of a log.
PN_FUNCTION float log_series(float z) {
  float q = 0x1.e6587ap-12f;
  q = fused(q, z, 0x1.242cep-9f);
  q = fused(q, z, 0x1.999a6ap-7f);
  q = fused(q, z, 0x1.555556p-4f);
  return q;
}

// Adds at most 2^-60.2 to the relative error of a log.
PN_FUNCTION double log_series(double z) {
  double q = 0x1.169c38cc826bep-20;
  q = fused(q, z, 0x1.0e8c55b42945fp-18);
  q = fused(q, z, 0x1.3b29d0452d426p-16);
  q = fused(q, z, 0x1.745cac43cc003p-14);
  q = fused(q, z, 0x1.c71c72df580fcp-12);
  q = fused(q, z, 0x1.24924923de6edp-9);
  q = fused(q, z, 0x1.9999999999f17p-7);
  q = fused(q, z, 0x1.5555555555555p-4);
  return q;
}

}  // namespace
}  // namespace pn
