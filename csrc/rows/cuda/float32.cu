#include "rows/cuda/kernels.h"

pn::Kernel<pn::RowArguments> pn::float32_rows(int op, int order, bool loads) {
  return rows_in_float<Float32>(op, order, loads);
}
