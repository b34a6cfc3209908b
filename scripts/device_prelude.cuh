#pragma once

// What NVRTC declares by itself, so that clang-tidy can parse kernels/ without CUDA's headers.
#pragma clang system_header

#define __CUDACC__ 1
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ __inline__ __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

// threadIdx, blockIdx, blockDim and gridDim. Clang itself has __syncthreads.
#include <__clang_cuda_builtin_vars.h>

#define WARPFIT_VECTORS(name, type)              \
  struct name##2 { type x, y; };                 \
  struct name##4 { type x, y, z, w; };           \
  __device__ name##2 make_##name##2(type, type); \
  __device__ name##4 make_##name##4(type, type, type, type);
WARPFIT_VECTORS(float, float)
WARPFIT_VECTORS(int, int)
WARPFIT_VECTORS(uint, unsigned)

__device__ int __syncthreads_or(int);
__device__ float exp2f(float);
__device__ float log2f(float);
__device__ float copysignf(float, float);
__device__ float fabsf(float);
__device__ float sqrtf(float);
__device__ float fmaf(float, float, float);
__device__ float fmaxf(float, float);
__device__ float fminf(float, float);
__device__ float rintf(float);
__device__ float tanhf(float);
__device__ float __fdividef(float, float);
__device__ float __fmul_rn(float, float);
__device__ float atan(float), ceil(float), cos(float), erf(float), exp(float), exp2(float), expm1(float), fabs(float),
    floor(float), fmod(float, float), log(float), log1p(float), log2(float), pow(float, float), rint(float), sin(float),
    sqrt(float), tanh(float), trunc(float);

__device__ unsigned __float_as_uint(float);
__device__ float __uint_as_float(unsigned);
__device__ unsigned __byte_perm(unsigned, unsigned, unsigned);
__device__ unsigned long __cvta_generic_to_shared(const void*);
__device__ void* __cvta_shared_to_generic(unsigned long);
__device__ void __syncwarp(unsigned mask = ~0U);
__device__ float __log2f(float), __sinf(float), __cosf(float);
__device__ unsigned __ballot_sync(unsigned mask, bool predicate);
__device__ int __any_sync(unsigned mask, bool predicate), __all_sync(unsigned mask, bool predicate);
__device__ void* memcpy(void*, const void*, unsigned long);
__device__ unsigned __funnelshift_r(unsigned, unsigned, unsigned);
__device__ int __ffs(int);
__device__ unsigned __brev(unsigned);
__device__ int __popc(unsigned);
__device__ unsigned __funnelshift_lc(unsigned, unsigned, unsigned);
__device__ float logf(float);
__device__ double __longlong_as_double(long long);
__device__ long long __double2ll_rn(double);
__device__ unsigned atomicMax(unsigned*, unsigned);

template <class T>
__device__ T min(T, T);
template <class T>
__device__ T max(T, T);
template <class T>
__device__ T __ldg(const T*);
template <class T>
__device__ T __ldcg(const T*);
__device__ unsigned __match_any_sync(unsigned, int);
template <class T>
__device__ T __shfl_sync(unsigned mask, T value, int lane, int width = 32);
template <class T>
__device__ T __shfl_up_sync(unsigned mask, T value, unsigned lanes, int width = 32);
template <class T>
__device__ T __shfl_xor_sync(unsigned mask, T value, int lanes, int width = 32);
template <class T>
__device__ T atomicAdd(T*, T);
