#include "ops/attention/compiled/tile_map.hpp"
#include "warpfit/error.hpp"

// Lets the library link until the tile map's pass exists, whose definitions take the place of these.
namespace warpfit::ops {

[[gnu::weak]] jit::Source tile_map_source(const AttentionProblem& /*problem*/, FeatureSet /*features*/) {
  throw Error(ErrorKind::unsupported, "this build has no tile maps");
}

[[gnu::weak]] std::size_t tile_map_bytes(const AttentionCall& /*call*/, const kernels::Tiling& /*tiling*/) { return 0; }

[[gnu::weak]] void launch_tile_map(const AttentionCall& /*call*/, const kernels::Tiling& /*tiling*/,
                                   kernels::AttentionParams& /*params*/, void* /*memory*/,
                                   const jit::Kernel& /*kernel*/, FeatureSet /*features*/, Stream /*stream*/) {}

}  // namespace warpfit::ops
