// Each function that driver.cpp does not define refuses.
#include "hardware/driver.hpp"

#define WARPFIT_REFUSE_AS(function, symbol)                 \
  extern "C" [[gnu::weak]] CUresult function() asm(symbol); \
  CUresult function() { return CUDA_ERROR_NOT_SUPPORTED; }
#define WARPFIT_REFUSE(name) WARPFIT_REFUSE_AS(refuse_##name, WARPFIT_QUOTE(name))

WARPFIT_DRIVER_FUNCTIONS(WARPFIT_REFUSE)
WARPFIT_REFUSE_AS(refuse_elapsed_time, "cuEventElapsedTime")
