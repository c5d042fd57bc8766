#include "elementwise/cuda/find.h"

bool pn::find_float16_kernels(const pn_call& call, Kernels& kernels) {
  return visit_operator<Float16>(call, Finder{kernels});
}
