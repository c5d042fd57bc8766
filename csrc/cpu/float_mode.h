// Gives this thread IEEE's default arithmetic for a scope: round to nearest, subnormals kept, no
// traps. Paddle's predictor, for one, runs with flush-to-zero on.
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace pn {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kDefaultFloatMode = 0x1f80;
inline uint64_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
constexpr uint64_t kUnderflowOrInvalid = 0x11;
inline uint64_t float_status() { return _mm_getcsr(); }
inline void set_float_status(uint64_t status) { _mm_setcsr(unsigned(status)); }
#elif defined(__aarch64__)
constexpr uint64_t kDefaultFloatMode = 0;
inline uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
constexpr uint64_t kUnderflowOrInvalid = 0x9;
inline uint64_t float_status() {
  uint64_t status;
  asm volatile("mrs %0, fpsr" : "=r"(status) : : "memory");
  return status;
}
inline void set_float_status(uint64_t status) {
  asm volatile("msr fpsr, %0" : : "r"(status) : "memory");
}
#else
#error "paddle-numerics supports x86-64 and aarch64"
#endif

// Whether any step since the last call has underflowed or been invalid.
inline bool take_underflow_or_invalid() {
  const uint64_t status = float_status();
  if (!(status & kUnderflowOrInvalid)) return false;
  set_float_status(status & ~kUnderflowOrInvalid);
  return true;
}

class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(float_mode()) { set_float_mode(kDefaultFloatMode); }
  ~DefaultFloatMode() { set_float_mode(saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  const uint64_t saved_;
};

}  // namespace
}  // namespace pn
