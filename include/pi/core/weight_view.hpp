// Weights with their type erased. Layers handle these; the type is recovered in the kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "pi/core/units.hpp"

namespace pi::inline PI_ISA {

// The run-time description of a Quant.
struct Format {
  std::uint32_t id = 0;
  std::string_view name;
  int block_size = 1;
  int block_bytes = 1;

  Bytes bytes(std::int64_t values) const { return values / block_size * block_bytes; }
};

// Rows of weights in host memory.
struct WeightView {
  Format format;
  const std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  Bytes stride = 0;  // from one row to the next

  Bytes row_bytes() const { return format.bytes(columns); }
  const std::byte* row(int index) const { return data + index * stride; }

  // From the first byte to the last, with whatever lies between the rows.
  std::span<const std::byte> extent() const {
    return {data, rows == 0 ? 0 : static_cast<std::size_t>((rows - 1) * stride + row_bytes())};
  }

  WeightView slice_rows(int first, int count) const { return {format, row(first), count, columns, stride}; }

  // `first` and `count` are multiples of the block size.
  WeightView slice_columns(int first, int count) const {
    return {format, data + format.bytes(first), rows, count, stride};
  }
};

}  // namespace pi::inline PI_ISA
