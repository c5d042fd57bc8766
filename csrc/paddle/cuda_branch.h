#pragma once

#include "paddle/phi/api/include/tensor.h"
#include "pn_kernels.h"

// Runs a call on Paddle's current stream for the device of `result`. It is in the CUDA library,
// which is loaded after the adapter and only on request.
extern "C" PN_EXPORT const char* pn_run_on_paddle_stream(const pn_call* call,
                                                         const paddle::Tensor* result);
