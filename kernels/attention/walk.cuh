#pragma once

#include "kernels/attention/sequence.cuh"

namespace warpfit::kernels {

/// The inner tiles that one outer tile must visit, in ascending order. All of a warp's lanes get the same answers.
/// It serves `Heads` query heads at once, from the one given on.
template <Tiling T, Variant V, int Heads = 1, bool Mapped = V.mapped()>
class TileWalk {
 public:
  /// Along the band alone, the first tile starts at a multiple of `alignment`, itself a multiple of `kRowAtom`.
  __device__ __forceinline__ TileWalk(const AttentionParams& p, const OuterTile& tile, int /*head*/,
                                      int alignment = kRowAtom) {
    const Sequence& sequence = tile.sequence;
    const Sequence::Band band = sequence.band(p.sequences, T.keys_outside);
    const int inner = T.keys_outside ? sequence.queries.count : sequence.keys.count;
    const int rows = T.keys_outside ? min(tile.rows, sequence.keys.count - tile.first) : tile.rows;
    const i64 last = tile.first + rows - 1;
    const int begin = clamped(tile.first + band.lowest, 0, inner);
    const int end = clamped(last + band.highest + 1, 0, inner);
    first_ = begin - (begin % alignment);
    left_ = rows > 0 && end > begin ? ceil_div(end - first_, kInner) : 0;
    whole_from_ = clamped(last + band.lowest, 0, inner);
    // Rows past the last query are never written, but those past the last key reach the queries' gradients.
    whole_to_ = T.keys_outside && rows < kOuter ? -1 : clamped(tile.first + band.highest + 1, 0, inner) - kInner;
  }

  /// Keeps only part `split` of `splits`, which are about equal.
  __device__ __forceinline__ void keep_part(int split, int splits) {
    const int each = ceil_div(left_, splits);
    const int skipped = min(left_, split * each);
    first_ += skipped * stride_;
    left_ = min(each, left_ - skipped);
  }

  /// Starts from the last tile instead, where scores that favour near keys are largest. It comes before all else.
  __device__ __forceinline__ void descend() {
    first_ += (left_ - 1) * kInner;
    stride_ = -kInner;
  }

  [[nodiscard]] __device__ __forceinline__ bool done() const { return left_ == 0; }
  [[nodiscard]] __device__ __forceinline__ int first() const { return first_; }
  [[nodiscard]] __device__ __forceinline__ bool masked() const {
    return V.unmapped || first_ < whole_from_ || first_ > whole_to_;
  }
  __device__ __forceinline__ void advance() {
    first_ += stride_;
    --left_;
  }

 private:
  static constexpr int kInner = T.inner();
  static constexpr int kOuter = T.outer();

  int first_;
  int stride_ = kInner;
  int left_;
  int whole_from_;
  int whole_to_;
};

template <Tiling T, Variant V, int Heads>
class TileWalk<T, V, Heads, true> {
 public:
  __device__ __forceinline__ TileWalk(const AttentionParams& p, const OuterTile& tile, int head, int /*alignment*/ = 0)
      : line_(p.map.words + (tile.sequence.index * p.map.sequence_stride) + (head * p.map.head_stride) +
              (i64{tile.line} * p.map.line_words)),
        head_stride_(p.map.head_stride),
        tiles_(ceil_div(T.keys_outside ? tile.sequence.queries.count : tile.sequence.keys.count, kInner)) {
    if (tile.rows <= 0) tiles_ = 0;
    refill();
  }

  /// Walks the mirror image of the line, whose bits past the last tile are clear.
  __device__ __forceinline__ void descend() {
    tiles_ = 32 * ceil_div(tiles_, 32);
    mirrored_ = true;
    last_ = tiles_ - 1;
    word_ = -1;
    bits_.visited = 0;
    refill();
  }

  /// Before the first `advance`.
  __device__ __forceinline__ void keep_part(int split, int splits) {
    const int each = ceil_div(tiles_, splits);
    const int begin = min(tiles_, split * each);
    tiles_ = min(tiles_, begin + each);
    word_ = (begin / 32) - 1;
    bits_.visited = 0;
    refill();
    if (word_ == begin / 32) bits_.visited &= ~0U << (begin % 32);
    refill();
  }

  [[nodiscard]] __device__ __forceinline__ bool done() const { return bits_.visited == 0 || tile() >= tiles_; }
  [[nodiscard]] __device__ __forceinline__ int first() const { return (mirrored_ ? last_ - tile() : tile()) * kInner; }
  [[nodiscard]] __device__ __forceinline__ bool masked() const {
    return (bits_.masked & bits_.visited & (0 - bits_.visited)) != 0;
  }
  __device__ __forceinline__ void advance() {
    bits_.visited &= bits_.visited - 1;
    refill();
  }

 private:
  static constexpr int kInner = T.inner();

  [[nodiscard]] __device__ __forceinline__ int tile() const {
    return (32 * word_) + __ffs(static_cast<int>(bits_.visited)) - 1;
  }
  __device__ __forceinline__ void refill() {
    while (bits_.visited == 0 && 32 * (word_ + 1) < tiles_) {
      ++word_;
      const int word = mirrored_ ? (last_ / 32) - word_ : word_;
      bits_ = line_[word];
      for (int head = 1; head < Heads && head_stride_ != 0; ++head) {
        const TileBits other = line_[word + (head * head_stride_)];
        bits_ = {bits_.visited | other.visited, bits_.masked | other.masked | (bits_.visited ^ other.visited)};
      }
      if (mirrored_) bits_ = {__brev(bits_.visited), __brev(bits_.masked)};
    }
  }

  const TileBits* line_;
  i64 head_stride_;
  int tiles_;
  int word_ = -1;
  TileBits bits_{};
  bool mirrored_ = false;
  int last_ = 0;
};

}  // namespace warpfit::kernels
