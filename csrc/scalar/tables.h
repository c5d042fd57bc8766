// Written by tools/tables.py; do not edit.
// clang-format off
#pragma once

#include "scalar/polynomial.h"

namespace pn {
namespace {

// log.h says what these are. `logs` is also given as a multiple of 2^-16 and a rest,
// and `log_steps` is log(2) / 8, whole and in two such parts.
// They share an array, so that a GPU computes one address for all.

PN_FUNCTION const float* log_tables(float) {
  alignas(64) static const float table[] = {
      // reciprocals
      0x1.5p+0f,
      0x1.4p+0f,
      0x1.2p+0f,
      0x1.1p+0f,
      0x1.p+0f,
      0x1.cp-1f,
      0x1.ap-1f,
      0x1.7p-1f,
      // logs
      -0x1.1675cap-2f,
      -0x1.3d38cap-2f,
      -0x1.2a0e36p-2f,
      -0x1.483f86p-2f,
      -0x1.62e43p-2f,
      -0x1.32e0c8p-2f,
      -0x1.3fb6dep-2f,
      -0x1.1ae474p-2f,
      // logs_hi
      -0x1.1674p-2f,
      -0x1.3d38p-2f,
      -0x1.2a0cp-2f,
      -0x1.483cp-2f,
      -0x1.62ep-2f,
      -0x1.32dcp-2f,
      -0x1.3fbp-2f,
      -0x1.1adcp-2f,
      // logs_lo
      -0x1.cababap-18f,
      -0x1.94717ap-19f,
      -0x1.1ad83ep-17f,
      -0x1.c2b9eep-17f,
      -0x1.0bfbe8p-16f,
      -0x1.31f692p-16f,
      -0x1.b780c6p-16f,
      -0x1.0e6dfap-15f,
      // log_steps
      0x1.62e43p-4f,
      0x1.62ep-4f,
      0x1.0bfbe8p-18f,
  };
  return table;
}
PN_FUNCTION const float* reciprocals(float type) { return log_tables(type) + 0; }
PN_FUNCTION const float* logs(float type) { return log_tables(type) + 8; }
PN_FUNCTION const float* logs_hi(float type) { return log_tables(type) + 16; }
PN_FUNCTION const float* logs_lo(float type) { return log_tables(type) + 24; }
PN_FUNCTION const float* log_steps(float type) { return log_tables(type) + 32; }

PN_FUNCTION const double* log_tables(double) {
  alignas(64) static const double table[] = {
      // reciprocals
      0x1.5p+0,
      0x1.4p+0,
      0x1.2p+0,
      0x1.1p+0,
      0x1.p+0,
      0x1.cp-1,
      0x1.ap-1,
      0x1.7p-1,
      // logs
      -0x1.1675cababa60ep-2,
      -0x1.3d38ca38bdb8dp-2,
      -0x1.2a0e35b07d9b1p-2,
      -0x1.483f8573dd7c8p-2,
      -0x1.62e42fefa39efp-2,
      -0x1.32e0c7da4d62dp-2,
      -0x1.3fb6de031e9f5p-2,
      -0x1.1ae4736fd418ap-2,
      // logs_hi
      -0x1.1674p-2,
      -0x1.3d38p-2,
      -0x1.2a0cp-2,
      -0x1.483cp-2,
      -0x1.62ep-2,
      -0x1.32dcp-2,
      -0x1.3fbp-2,
      -0x1.1adcp-2,
      // logs_lo
      -0x1.cababa60e039dp-18,
      -0x1.94717b71946e2p-19,
      -0x1.1ad83ecd88a9bp-17,
      -0x1.c2b9eebe41a25p-17,
      -0x1.0bfbe8e7bcd5ep-16,
      -0x1.31f69358b44efp-16,
      -0x1.b780c7a7d4628p-16,
      -0x1.0e6dfa83159fp-15,
      // log_steps
      0x1.62e42fefa39efp-4,
      0x1.62ep-4,
      0x1.0bfbe8e7bcd5ep-18,
  };
  return table;
}
PN_FUNCTION const double* reciprocals(double type) { return log_tables(type) + 0; }
PN_FUNCTION const double* logs(double type) { return log_tables(type) + 8; }
PN_FUNCTION const double* logs_hi(double type) { return log_tables(type) + 16; }
PN_FUNCTION const double* logs_lo(double type) { return log_tables(type) + 24; }
PN_FUNCTION const double* log_steps(double type) { return log_tables(type) + 32; }

// log1p(z) = z + z^2 P(z), where P takes [-0.0704, 0.0665].
// It adds at most 2^-29.7 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T log1p_tail(T z) {
  return polynomial(z,
                    -0x1.p-1f,
                    0x1.555514p-2f,
                    -0x1.fffcf4p-3f,
                    0x1.9b508p-3f,
                    -0x1.59b954p-3f);
}

// log1p(z) = z + z^2 P(z), where P takes [-0.0704, 0.0665].
// It adds at most 2^-59.7 to the relative error.
template <class T, std::enable_if_t<!kIsSingle<T>, int> = 0>
PN_FUNCTION T log1p_tail(T z) {
  return polynomial(z,
                    -0x1.p-1,
                    0x1.5555555555576p-2,
                    -0x1.0000000000373p-2,
                    0x1.9999999954fd1p-3,
                    -0x1.55555551d645cp-3,
                    0x1.24924a65ade5cp-3,
                    -0x1.000009db5bb92p-3,
                    0x1.c717a384fa275p-4,
                    -0x1.99826c01a4596p-4,
                    0x1.786654276802bp-4,
                    -0x1.600dc582818bp-4);
}

// The same, for half types, where P takes [-0.0704, 0.0665].
// It adds at most 2^-19.7 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T rough_log1p_tail(T z) {
  return polynomial(z,
                    -0x1.ffffa4p-2f,
                    0x1.560e0ap-2f,
                    -0x1.01cefp-2f);
}

// The same, with no table, where P takes [-0.334, 0.5].
// It adds at most 2^-24.4 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T wide_log1p_tail(T z) {
  return polynomial(z,
                    -0x1.fffffap-2f,
                    0x1.55557p-2f,
                    -0x1.0005fap-2f,
                    0x1.99964ep-3f,
                    -0x1.5385dp-3f,
                    0x1.22dc46p-3f,
                    -0x1.15b986p-3f,
                    0x1.0a0e78p-3f,
                    -0x1.1e2f7ep-4f);
}

// The same, for gradients, where P takes [-0.334, 0.5].
// It adds at most 2^-19.5 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T short_log1p_tail(T z) {
  return polynomial(z,
                    -0x1.00006p-1f,
                    0x1.55582cp-2f,
                    -0x1.ff2b98p-3f,
                    0x1.979f02p-3f,
                    -0x1.65dc52p-3f,
                    0x1.4eebb8p-3f,
                    -0x1.842ac8p-4f);
}

// The same, for softplus of half types, where P takes [0, 1].
// It adds at most 2^-20.5 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T unit_log1p_tail(T z) {
  return polynomial(z,
                    -0x1.ffffaep-2f,
                    0x1.55357p-2f,
                    -0x1.fbd45ap-3f,
                    0x1.7e392cp-3f,
                    -0x1.f2f966p-4f,
                    0x1.c0aa54p-5f,
                    -0x1.7edd0ep-7f);
}

// 2 atanh(u / 2) = u + u^3 P(u^2), where P takes [0, 0.16].
// It adds at most 2^-30.9 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T atanh_tail(T z) {
  return polynomial(z,
                    0x1.555556p-4f,
                    0x1.999a6ap-7f,
                    0x1.242cep-9f,
                    0x1.e6587ap-12f);
}

// 2 atanh(u / 2) = u + u^3 P(u^2), where P takes [0, 0.16].
// It adds at most 2^-60.2 to the relative error.
template <class T, std::enable_if_t<!kIsSingle<T>, int> = 0>
PN_FUNCTION T atanh_tail(T z) {
  return polynomial(z,
                    0x1.5555555555555p-4,
                    0x1.9999999999f17p-7,
                    0x1.24924923de6edp-9,
                    0x1.c71c72df580fcp-12,
                    0x1.745cac43cc003p-14,
                    0x1.3b29d0452d426p-16,
                    0x1.0e8c55b42945fp-18,
                    0x1.169c38cc826bep-20);
}

// expm1(z) = z + z^2 P(z), where P takes [-0.347, 0.347].
// It adds at most 2^-29.3 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T expm1_tail(T z) {
  return polynomial(z,
                    0x1.p-1f,
                    0x1.555556p-3f,
                    0x1.5554e8p-5f,
                    0x1.1110ep-7f,
                    0x1.6d43d2p-10f,
                    0x1.a1258cp-13f);
}

// expm1(z) = z + z^2 P(z), where P takes [-0.347, 0.347].
// It adds at most 2^-59.6 to the relative error.
template <class T, std::enable_if_t<!kIsSingle<T>, int> = 0>
PN_FUNCTION T expm1_tail(T z) {
  return polynomial(z,
                    0x1.p-1,
                    0x1.5555555555555p-3,
                    0x1.5555555555557p-5,
                    0x1.1111111111111p-7,
                    0x1.6c16c16c15a3fp-10,
                    0x1.a01a01a019696p-13,
                    0x1.a01a01a9faa85p-16,
                    0x1.71de3a5ab0d8p-19,
                    0x1.27e4d3ebbbbb4p-22,
                    0x1.ae642c522f57ep-26,
                    0x1.1f7f7bd858cc6p-29,
                    0x1.61c0041f196cep-33);
}

// expm1(z) - z = z^2 / 2 + z^3 P(z), where P takes [-1.5, 1.5].
// It adds at most 2^-25.3 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T expm1mx_tail(T z) {
  return polynomial(z,
                    0x1.555556p-3f,
                    0x1.555554p-5f,
                    0x1.11111p-7f,
                    0x1.6c1786p-10f,
                    0x1.a01a7ap-13f,
                    0x1.9fcb84p-16f,
                    0x1.71ae14p-19f,
                    0x1.3374a6p-22f,
                    0x1.bc95f8p-26f);
}

// expm1(z) - z = z^2 / 2 + z^3 P(z), where P takes [-1.5, 1.5].
// It adds at most 2^-54.0 to the relative error.
template <class T, std::enable_if_t<!kIsSingle<T>, int> = 0>
PN_FUNCTION T expm1mx_tail(T z) {
  return polynomial(z,
                    0x1.5555555555555p-3,
                    0x1.5555555555555p-5,
                    0x1.1111111111111p-7,
                    0x1.6c16c16c16c1ep-10,
                    0x1.a01a01a01a01dp-13,
                    0x1.a01a01a01952ap-16,
                    0x1.71de3a556c30bp-19,
                    0x1.27e4fb7804235p-22,
                    0x1.ae64567fb13b8p-26,
                    0x1.1eed8ea51cd1ap-29,
                    0x1.612460f5bc1dap-33,
                    0x1.9397967811138p-37,
                    0x1.ae7f7834538fap-41,
                    0x1.ae5af9c416f7dp-45,
                    0x1.9510deeacbb92p-49,
                    0x1.715425fc27a23p-53,
                    0x1.36453bd840af2p-57);
}

// 2^z = 1 + z P(z), where P takes [-0.5, 0.5].
// It adds at most 2^-27.1 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T exp2_tail(T z) {
  return polynomial(z,
                    0x1.62e43p-1f,
                    0x1.ebfbep-3f,
                    0x1.c6af6cp-5f,
                    0x1.3b2a54p-7f,
                    0x1.5f089p-10f,
                    0x1.44138ap-13f);
}

// 2^z = 1 + z P(z), where P takes [-0.5, 0.5].
// It adds at most 2^-56.0 to the relative error.
template <class T, std::enable_if_t<!kIsSingle<T>, int> = 0>
PN_FUNCTION T exp2_tail(T z) {
  return polynomial(z,
                    0x1.62e42fefa39efp-1,
                    0x1.ebfbdff82c58fp-3,
                    0x1.c6b08d704a0c6p-5,
                    0x1.3b2ab6fba4e79p-7,
                    0x1.5d87fe78a3f9cp-10,
                    0x1.430912f86b7dbp-13,
                    0x1.ffcbfc6da6ed1p-17,
                    0x1.62c02242b879cp-20,
                    0x1.b524ebd13a55fp-24,
                    0x1.e4cf10dec0f59p-28,
                    0x1.e9ec1fcb69a7fp-32,
                    0x1.c4a29324a1038p-36);
}

// 2^(z + 1) = 2 + z P(z), where P takes [-0.5, 0.5].
// It adds at most 2^-26.1 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T twice_exp2_tail(T z) {
  return polynomial(z,
                    0x1.62e43p+0f,
                    0x1.ebfbep-2f,
                    0x1.c6af6cp-4f,
                    0x1.3b2a54p-6f,
                    0x1.5f089p-9f,
                    0x1.44138ap-12f);
}

// expm1(z) - z = z^2 P(z), where P takes [-1.5, 1.5].
// It adds at most 2^-22.1 to the relative error.
template <class T, std::enable_if_t<kIsSingle<T>, int> = 0>
PN_FUNCTION T expm1mx_over_square(T z) {
  return polynomial(z,
                    0x1.fffffcp-2f,
                    0x1.555554p-3f,
                    0x1.55570ap-5f,
                    0x1.1111aep-7f,
                    0x1.6b9e14p-10f,
                    0x1.9fc2a8p-13f,
                    0x1.b566c8p-16f,
                    0x1.814d8ep-19f);
}

// expm1(z) - z = z^2 P(z), where P takes [-1.5, 1.5].
// It adds at most 2^-54.3 to the relative error.
template <class T, std::enable_if_t<!kIsSingle<T>, int> = 0>
PN_FUNCTION T expm1mx_over_square(T z) {
  return polynomial(z,
                    0x1.p-1,
                    0x1.5555555555555p-3,
                    0x1.5555555555555p-5,
                    0x1.1111111111123p-7,
                    0x1.6c16c16c16c1ep-10,
                    0x1.a01a01a0184b3p-13,
                    0x1.a01a01a01952ap-16,
                    0x1.71de3a569e80ep-19,
                    0x1.27e4fb7804235p-22,
                    0x1.ae64559ccb254p-26,
                    0x1.1eed8ea51cd1ap-29,
                    0x1.6124c04da03e8p-33,
                    0x1.9397967811138p-37,
                    0x1.ae51d5cb83443p-41,
                    0x1.ae5af9c416f7dp-45,
                    0x1.a0a7d4f70fa3bp-49,
                    0x1.715425fc27a23p-53);
}

}  // namespace
}  // namespace pn
