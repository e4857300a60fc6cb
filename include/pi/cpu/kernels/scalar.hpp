// The reference kernels. They need nothing of a format but its decode(), so they also serve a user's own formats and
// processors with neither AVX2 nor NEON.
#pragma once

#include "pi/cpu/kernels/table.hpp"
#include "pi/quant/quant.hpp"

namespace pi::detail::inline PI_ISA::scalar {

inline void to_half(const float* x, int count, Half* out) {
  for (int i = 0; i < count; ++i) out[i] = Half::from(x[i]);
}

inline void transpose(Strided<const float> from, int rows, int columns, Strided<float> to) {
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) to[column][row] = from[row][column];
  }
}

inline void multiply_add(Strided<const float> a, Strided<const float> b, Strided<float> c, int tokens, int depth,
                         int width) {
  for (int token = 0; token < tokens; ++token) {
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < width; ++column) c[token][column] += a[token][k] * b[k][column];
    }
  }
}

template <Quant Q>
void decode(const std::byte* row, int first, int count, float* out) {
  for (int i = 0; i < count; ++i) out[i] = value_at<Q>(row, first + i);
}

template <Quant Q>
void dot(RowList rows, int columns, const float* x, float* out) {
  for (const std::byte* row : rows) {
    float sum = 0;
    for (int column = 0; column < columns; ++column) sum += value_at<Q>(row, column) * x[column];
    *out++ = sum;
  }
}

template <Quant Q>
void accumulate(RowList rows, const float* weights, int columns, float* y) {
  for (const std::byte* row : rows) {
    const float weight = *weights++;
    for (int column = 0; column < columns; ++column) y[column] += weight * value_at<Q>(row, column);
  }
}

template <Quant Q>
inline constexpr RowKernels kernels{
    format_of<Q>, {nullptr, to_half, transpose, multiply_add}, decode<Q>, dot<Q>, accumulate<Q>};

}  // namespace pi::detail::inline PI_ISA::scalar
