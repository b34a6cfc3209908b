#pragma once

// One grouped GEMM from CUTLASS's builders. The build names its design, format and output type; a dense product is one
// group.
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "ops/linear/cutlass/interface.hpp"

namespace warpfit::ops::cutlass_module {

using kernels::Type;

/// Which tensor cores a kernel is for.
enum class Design : kernels::u8 { wgmma, tcgen05, scaled_mma };

namespace formats {

struct fp8 {
  using Operand = cutlass::float_e4m3_t;
  /// Adjacent along K, a group's scales can start at any row. The other order needs row counts that 4 divides.
  using Scales = cutlass::detail::Sm1xxBlockwiseScaleConfig<1, kernels::kScaleBlock, kernels::kScaleBlock,
                                                            cute::UMMA::Major::K, cute::UMMA::Major::K>;
  static constexpr Type kValues = Type::e4m3;
  static constexpr Type kScales = Type::fp32;
  static constexpr int kBlock = kernels::kScaleBlock;
};

struct mxfp8 {
  using Operand = cutlass::mx_float8_t<cutlass::float_e4m3_t>;
  static constexpr Type kValues = Type::e4m3;
  static constexpr Type kScales = Type::e8m0;
  static constexpr int kBlock = 32;
  using Scales = cutlass::detail::Sm1xxBlockScaledConfig<kBlock>;
};

struct nvfp4 {
  using Operand = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
  static constexpr Type kValues = Type::e2m1x2;
  static constexpr Type kScales = Type::e4m3;
  static constexpr int kBlock = 16;
  using Scales = cutlass::detail::Sm1xxBlockScaledConfig<kBlock>;
};

}  // namespace formats

template <Design>
struct Schedules;

template <>
struct Schedules<Design::wgmma> {
  using Arch = cutlass::arch::Sm90;
  using Fp8 = cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperativeFP8Blockwise;
  using Microscaled = void;
  using Epilogue = cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative;
};

template <>
struct Schedules<Design::tcgen05> {
  using Arch = cutlass::arch::Sm100;
  using Fp8 = cutlass::gemm::KernelPtrArrayTmaWarpSpecializedBlockwise1SmSm100;
  using Microscaled = cutlass::gemm::KernelPtrArrayTmaWarpSpecialized1SmBlockScaledSm100;
  using Epilogue = cutlass::epilogue::PtrArrayTmaWarpSpecialized1Sm;
};

template <>
struct Schedules<Design::scaled_mma> {
  using Arch = cutlass::arch::Sm120;
  using Fp8 = cutlass::gemm::KernelScheduleSm120Blockwise;
  using Microscaled = cutlass::gemm::collective::KernelScheduleAuto;
  using Epilogue = cutlass::epilogue::collective::EpilogueScheduleAuto;
};

inline constexpr Design kDesign = Design::WARPFIT_DESIGN;
inline constexpr Type kOut = Type::WARPFIT_OUT;
using Format = formats::WARPFIT_FORMAT;

inline constexpr bool kMicroscaled = Format::kScales != Type::fp32;
inline constexpr int kValuesPerByte = Format::kValues == Type::e2m1x2 ? 2 : 1;
inline constexpr std::array<int, 3> kTile{128, 128, kDesign == Design::tcgen05 ? 128 * kValuesPerByte : 128};

// The rest differs from kernel to kernel, and the module links many.
namespace {

using Chosen = Schedules<kDesign>;
using Tile = cute::Shape<cute::Int<kTile[0]>, cute::Int<kTile[1]>, cute::Int<kTile[2]>>;
using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;
using Units =
    std::conditional_t<kMicroscaled, cutlass::arch::OpClassBlockScaledTensorOp, cutlass::arch::OpClassTensorOp>;
using Out = std::conditional_t<kOut == Type::fp32, float, cutlass::bfloat16_t>;
using XScaleLayout = decltype(Format::Scales::deduce_layoutSFA());
using WeightScaleLayout = decltype(Format::Scales::deduce_layoutSFB());

/// A pointer asks the builders for one for each group.
template <class Order, class ScaleLayout>
using OperandLayout = std::conditional_t<kMicroscaled, Order*, cute::tuple<Order*, ScaleLayout*>>;

constexpr int kOutAlignment = kernels::kVectorBytes / sizeof(Out);
constexpr int kOperandAlignment = kernels::kVectorBytes * kValuesPerByte;

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    Chosen::Arch, Units, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void,
    cutlass::layout::RowMajor*, kOutAlignment, Out, cutlass::layout::RowMajor*, kOutAlignment,
    Chosen::Epilogue>::CollectiveOp;

using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Chosen::Arch, Units, Format::Operand, OperandLayout<cutlass::layout::RowMajor, XScaleLayout>, kOperandAlignment,
    Format::Operand, OperandLayout<cutlass::layout::ColumnMajor, WeightScaleLayout>, kOperandAlignment, float, Tile,
    Cluster, cutlass::gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    std::conditional_t<kMicroscaled, Chosen::Microscaled, Chosen::Fp8>>::CollectiveOp;

using Sizes = cute::Shape<int, int, int>;
using Kernel = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<Sizes>, Mainloop, Epilogue>;

}  // namespace
}  // namespace warpfit::ops::cutlass_module
