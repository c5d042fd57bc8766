#include "rows/cuda/kernels.h"

pn::Kernel<pn::RowArguments> pn::short_rows(int op, int order) {
  return visit_function(op, [=](auto function) {
    using Function = decltype(function);
    return order == 0 ? kernel_of<ShortRows<Function, 0>>() : kernel_of<ShortRows<Function, 1>>();
  });
}
