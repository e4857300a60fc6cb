// The form that every quantised format unpacks to: a byte for each weight, and a scale and a minimum for each 16. The
// kernels that are not bound by memory are compiled once, for this form, instead of once for each format.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pi/cpu/kernels/table.hpp"

namespace pi::detail::inline PI_ISA {

// A group of four runs of 32 weights, in the order of Int8Rows.
struct Unpacked {
  static constexpr int block_size = Int8Rows::group_size;
  struct alignas(64) Block {
    std::uint8_t bytes[2][4][16];  // [half, run, value]
    struct {
      float scales[4], minimums[4];  // [run]
    } halves[2];
  };
};

// Unpacks `count` weights, from the start of a block on, and prefetches as many at `next`. It writes whole blocks of
// the format, and whole groups.
using Unpack = void (*)(const std::byte* from, const std::byte* next, int count, Unpacked::Block* out);

// Pieces of a few rows, unpacked into the first-level cache.
class Staging {
 public:
  static constexpr int rows = 8, groups = 8, columns = groups * Unpacked::block_size;

  Staging(const Format& format, Unpack unpack) : format_(format), unpack_(unpack) {}

  const Format& format() const { return format_; }

  // `first` begins a block. The same columns of `next` are prefetched.
  const std::byte* load(int slot, const std::byte* row, const std::byte* next, int first, int count) {
    const Bytes offset = format_.bytes(first);
    unpack_(row + offset, next + offset, count, slots_[slot]);
    return reinterpret_cast<const std::byte*>(slots_[slot]);
  }

  // One group of every slot, as words.
  Strided<const float> group(int index) const {
    return {reinterpret_cast<const float*>(&slots_[0][index]), groups * sizeof(Unpacked::Block) / sizeof(float)};
  }

 private:
  Unpacked::Block slots_[rows][groups];
  Format format_;
  Unpack unpack_;
};

}  // namespace pi::detail::inline PI_ISA
