// The first 16 bytes of a block of Q4_K or Q5_K. Each of its eight runs of 32 values has a scale and an offset to
// subtract, both as 6-bit multiples of the block's.
#pragma once

#include <cstdint>

#include "pi/core/half.hpp"

namespace pi {

struct RunScales {
  Half scale, offset;

  // Bytes 0 to 3 hold the first four runs' factors of the scale in their low six bits, and bytes 4 to 7 those of the
  // offset. The last four runs have their top two bits above those, and their low four in bytes 8 to 11.
  std::uint8_t factors[12];

  PI_PORTABLE int scale_factor(int run) const {
    return run < 4 ? factors[run] & 63 : (factors[run + 4] & 15) | factors[run - 4] >> 6 << 4;
  }

  PI_PORTABLE int offset_factor(int run) const {
    return run < 4 ? factors[run + 4] & 63 : factors[run + 4] >> 4 | factors[run] >> 6 << 4;
  }

  PI_PORTABLE float apply(int run, int value) const {
    return scale.value() * static_cast<float>(scale_factor(run) * value) -
           offset.value() * static_cast<float>(offset_factor(run));
  }
};

}  // namespace pi
