// The CPU's kernels as tables of functions, one table per weight format and instruction set. A matrix is bound to
// its table at load, and one indirect call covers many rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "pi/core/half.hpp"
#include "pi/core/weight_view.hpp"

namespace pi::detail::inline PI_ISA {

// Kernels take rows by address, so dense and listed products are the same code.
using RowList = std::span<const std::byte* const>;

// The most rows in a call to a kernel for many tokens.
inline constexpr int panel_rows = 64;

// Activations rounded to 8 bits, in blocks of 32 that share a scale.
//
// Four blocks make a group of 128 bytes: the first halves of the four, then their second halves. That is how four
// blocks of nibbles unpack. Where the blocks do not fill the last group, it is moved back to end with the row, and
// is zero in the blocks that it then shares with the group before. So no kernel has a tail, and a row has 128 values
// or more.
struct Int8Rows {
  static constexpr int group_size = 128;

  std::int8_t* values = nullptr;    // [tokens, 32 * stride]
  float* scales = nullptr;          // [tokens, stride]
  std::int32_t* offsets = nullptr;  // [tokens, stride]: -8 times the block's sum, for weights stored with a bias
  std::ptrdiff_t stride = 0;        // in blocks

  Int8Rows token(int index) const {
    return {values + 32 * stride * index, scales + stride * index, offsets + stride * index, stride};
  }

  static int groups(int columns) { return divide_up(columns, group_size); }

  // Where a row's block is kept, and where the first half of the block kept there is.
  static int position(int block, int blocks) { return block < blocks / 4 * 4 ? block : block + (-blocks & 3); }
  static int value_index(int position) { return position / 4 * group_size + position % 4 * 16; }
};

template <class T>
struct Strided {
  T* data = nullptr;
  std::ptrdiff_t stride = 0;

  T* operator[](int row) const { return data + row * stride; }
};

// Kernels that do not depend on the weights' format.
struct CommonKernels {
  void (*quantize)(const float* x, int columns, const Int8Rows& out);
  void (*to_half)(const float* x, int count, Half* out);

  // Works on 8 rows and 4 columns at a time, so both sides need room up to the next multiples of those.
  void (*transpose)(Strided<const float> from, int rows, int columns, Strided<float> to);

  // c[tokens, width] += a[tokens, depth] * b[depth, width], for a width that is a multiple of 32.
  void (*multiply_add)(Strided<const float> a, Strided<const float> b, Strided<float> c, int tokens, int depth,
                       int width);
};

struct RowKernels {
  Format format;
  CommonKernels common;

  // out[i] = value first + i of the row. `first` is a multiple of 32.
  void (*decode)(const std::byte* row, int first, int count, float* out);

  // out[i] = rows[i] . x
  void (*dot)(RowList rows, int columns, const float* x, float* out);

  // y += sum of weights[i] * rows[i]
  void (*accumulate)(RowList rows, const float* weights, int columns, float* y);

  // For formats that have them: dot() on 8-bit activations; and the same for many tokens, into
  // out[tokens, panel_rows], with panel_bytes() of scratch.
  void (*dot_int8)(RowList rows, int columns, const Int8Rows& x, float* out) = nullptr;
  void (*panel_int8)(RowList rows, int columns, const Int8Rows& x, int tokens, std::byte* scratch,
                     float* out) = nullptr;

  static Bytes panel_bytes(int columns) { return Bytes{panel_rows} * (columns / 32) * (32 + Bytes{sizeof(float)}); }
};

template <class Q>
[[gnu::always_inline]] inline const typename Q::Block* block_at(const std::byte* row, int column) {
  return reinterpret_cast<const typename Q::Block*>(row) + static_cast<unsigned>(column) / Q::block_size;
}

template <class Q>
[[gnu::always_inline]] inline float value_at(const std::byte* row, int column) {
  return Q::decode(*block_at<Q>(row, column), column % Q::block_size);
}

}  // namespace pi::detail::inline PI_ISA
