#pragma once

#include "kernels/attention/passes/octet.cuh"
#include "kernels/attention/sequence.cuh"

namespace warpfit::kernels {

/// Lays E4M3 values out as `Recipe::transposes_v` says. A thread turns an octet of 16 keys in its registers.
template <Features F, bool Paged>
class TransposeValues {
 public:
  __device__ __forceinline__ static void run(const TransposeParams& p) {
    const u64 index = index_in_pass();
    const OctetPlace place = OctetPlace::at(p.extent, index / kAtomsAbreast);
    const auto atom = static_cast<int>((place.row * kAtomsAbreast) + (index % kAtomsAbreast));
    take_turn<F>();
    if (index >= p.extent.count * kAtomsAbreast || atom >= p.atoms) return;

    const SequenceParams& s = p.sequences;
    const OuterTile tile = !Paged && s.kv_offsets.data != nullptr
                               ? OuterTile::at(s, atom + 1, kRowAtom, true)
                               : OuterTile{Sequence::at(s, static_cast<int>(place.batch)), atom * kRowAtom};
    const Sequence& sequence = tile.sequence;
    u32 words[2][kRowAtom];
#pragma unroll
    for (int i = 0; i < kRowAtom; ++i) {
      const int key = tile.first + i;
      uint2 octet{};
      if (i < sequence.keys.count - tile.first) {
        const i64 row = Paged ? p.from.offset(sequence.page_of(s, key), place.head, key % s.page_size)
                              : p.from.offset(sequence.index, place.head, sequence.keys.first + key);
        octet = read<uint2>(static_cast<const u8*>(p.from.data) + row + place.column);
      }
      words[0][i] = octet.x;
      words[1][i] = octet.y;
    }
    u8* first = static_cast<u8*>(p.to.data) + p.to.offset(place.batch, place.head, place.column, atom * kRowAtom);
#pragma unroll
    for (int column = 0; column < kOctet; ++column) {
      const auto word = [&](int t) { return gather(&words[column / 4][2 * t], column % 4); };
      write(first + (column * p.to.strides[2]), uint4{word(0), word(1), word(2), word(3)});
    }
  }

 private:
  /// One byte of keys 0, 1, 8 and 9. Two neighbouring bytes share the first two steps.
  __device__ __forceinline__ static u32 gather(const u32* keys, int byte) {
    const u32 pairs = byte < 2 ? 0x5140 : 0x7362;
    return __byte_perm(__byte_perm(keys[0], keys[1], pairs), __byte_perm(keys[8], keys[9], pairs),
                       byte % 2 == 0 ? 0x5410 : 0x7632);
  }
};

}  // namespace warpfit::kernels
