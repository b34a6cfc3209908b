#pragma once

#include "warpfit/attention.hpp"
#include "warpfit/cache.hpp"
#include "warpfit/device.hpp"
#include "warpfit/error.hpp"
#include "warpfit/inspect.hpp"
#include "warpfit/linear.hpp"
#include "warpfit/plan.hpp"
#include "warpfit/quantize.hpp"
#include "warpfit/report.hpp"
#include "warpfit/tensor.hpp"
#include "warpfit/tuning.hpp"
#include "warpfit/workspace.hpp"
