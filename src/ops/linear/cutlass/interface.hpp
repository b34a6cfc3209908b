#pragma once

#include <array>
#include <cstddef>

#include "kernels/built_in/staged_product.hpp"

// What the cutlass module offers the library. The module holds cubins and works out their arguments; the library loads
// and launches them.
namespace warpfit::ops::cutlass_module {

/// Changes whenever this file or staged_product.hpp changes its meaning.
inline constexpr int kInterface = 1;

/// Each cubin has these two. The first writes each group's sizes and addresses, which the second reads.
inline constexpr const char* kTableEntry = "warpfit_cutlass_table";
inline constexpr const char* kGemmEntry = "warpfit_cutlass_gemm";
inline constexpr int kTableThreads = 128;

/// The first kernel's argument. It takes a thread for each part of each span.
struct TableParams {
  kernels::StagedProduct product;
  void* workspace;
};

struct GemmLaunch {
  alignas(128) std::array<std::byte, 4096> params;
  std::array<unsigned, 3> grid;
};

struct Gemm {
  const char* target;
  kernels::Type values;
  kernels::Type scales;
  kernels::Type out;
  const char* image;
  std::size_t image_bytes;
  std::array<int, 3> tile;  ///< M, N and K.
  int threads;
  int shared_bytes;
  std::size_t (*workspace_bytes)(const kernels::StagedProduct& product, int sms);
  /// False if the driver refuses a tensor map. It launches nothing.
  bool (*prepare)(const TableParams& table, int sms, bool walks_rows_first, GemmLaunch& launch);
};

struct Contents {
  int interface;  ///< It comes first in every release.
  int cuda_major;
  int cuda_minor;
  const char* cutlass_version;
  const Gemm* gemms;
  std::size_t gemm_count;
};

/// The module's one symbol: a function that returns `const Contents*`.
inline constexpr const char* kContentsSymbol = "warpfit_cutlass_contents";

}  // namespace warpfit::ops::cutlass_module
