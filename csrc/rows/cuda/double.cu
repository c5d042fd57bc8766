#include "rows/cuda/kernels.h"

pn::Kernel<pn::RowArguments> pn::rows_in_double(int op) {
  return visit_function(
      op, [](auto function) { return kernel_of<RowsInDouble<decltype(function)>>(); });
}
