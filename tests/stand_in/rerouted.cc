// Takes the place of the CPU's kernels for the adapter, and hands each call to planted.py.
#include "pn_kernels.h"

extern "C" {

PN_EXPORT decltype(&pn_cpu_run) run_in_python;
PN_EXPORT decltype(&pn_cpu_run_rows) run_rows_in_python;

const char* pn_cpu_run(const pn_call* calls, int count, int isa, pn_parallel_for run) {
  return run_in_python(calls, count, isa, run);
}
const char* pn_cpu_run_rows(const pn_rows_call* call, int isa, pn_parallel_for run) {
  return run_rows_in_python(call, isa, run);
}
}
