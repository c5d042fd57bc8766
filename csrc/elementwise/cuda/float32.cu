#include "elementwise/cuda/find.h"

bool pn::find_float32_kernels(const pn_call& call, Kernels& kernels) {
  return visit_operator<Float32>(call, Finder{kernels});
}
