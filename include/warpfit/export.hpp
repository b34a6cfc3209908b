#pragma once

#define WARPFIT_API __attribute__((visibility("default")))
