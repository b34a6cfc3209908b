#pragma once

// Lets the C++ compiler read CUTLASS's kernels, which nvcc would parse three times for the host's half. What is
// declared here is named only by device code, which is never instantiated.
#include <cuda.h>
#include <cutlass/arch/wmma.h>  // Empty, while no compiler version is defined.
#include <device_launch_parameters.h>

void __syncthreads();
void __syncwarp(unsigned lanes = ~0U);

namespace cutlass::arch {
int SmId();
}

// CUTLASS chooses its tensor maps by these.
#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
