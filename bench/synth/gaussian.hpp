// Independent Gaussian weights, drawn straight in their format. Quantising drawn floats would take twenty times as
// long.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "pi/core/split_mix.hpp"
#include "pi/quant/quant.hpp"

namespace pi::synth {

// SplitMix64. Each name and index has its own stream, so a model does not depend on the threads that made it.
class Random {
 public:
  Random(std::uint64_t seed, std::string_view name, std::uint64_t index = 0) : state_(seed) {
    for (const char letter : name) state_ = (*this)() + letter;
    state_ = (*this)() + index;
    state_ = (*this)();
  }

  std::uint64_t operator()() { return detail::split_mix(state_); }

 private:
  std::uint64_t state_;
};

// Equally likely values of a standard normal variable, ascending.
inline const std::vector<float>& normal_quantiles() {
  static const std::vector<float> quantiles = [] {
    std::vector<float> values(1 << 16);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const double wanted = (static_cast<double>(at) + 0.5) / static_cast<double>(values.size());
      double low = -6, high = 6;
      while (high - low > 1e-6)
        (std::erfc(-(low + high) / 2 / std::sqrt(2.0)) / 2 < wanted ? low : high) = (low + high) / 2;
      values[at] = static_cast<float>(low);
    }
    return values;
  }();
  return quantiles;
}

class GaussianRows {
 public:
  // The format is F16 or Q4_0.
  GaussianRows(const Format& format, float deviation) : in_halves_(format.id == F16::id) {
    const std::vector<float>& quantiles = normal_quantiles();
    for (const float quantile : quantiles) halves_.push_back(Half::from(deviation * quantile));
    for (std::size_t index = 0; index < grids_.size(); ++index) {
      const float step = 0.28F + 0.01F * static_cast<float>(index);  // about as a quantiser's vary
      grids_[index].scale = Half::from(deviation * step);
      for (int byte = 0; byte < 256; ++byte)
        grids_[index].codes[byte] =
            static_cast<std::uint8_t>(8 + std::clamp(std::round(quantiles[256 * byte + 128] / step), -7.0F, 7.0F));
    }
  }

  // `columns` is a multiple of 32.
  void fill(Random random, int columns, std::byte* row) const {
    if (in_halves_) {
      auto* values = reinterpret_cast<Half*>(row);
      for (int first = 0; first < columns; first += 4) {
        const auto draws = std::bit_cast<std::array<std::uint16_t, 4>>(random());
        for (int i = 0; i < 4; ++i) values[first + i] = halves_[draws[i]];
      }
      return;
    }
    for (Q4_0::Block& block : std::span(reinterpret_cast<Q4_0::Block*>(row), columns / 32)) {
      const Grid& grid = grids_[random() % grids_.size()];
      const auto draws =
          std::bit_cast<std::array<std::uint8_t, 32>>(std::array{random(), random(), random(), random()});
      block.scale = grid.scale;
      for (int i = 0; i < 16; ++i) block.nibbles[i] = grid.codes[draws[i]] | grid.codes[draws[16 + i]] << 4;
    }
  }

 private:
  // A Gaussian rounded to one step: the code for each of 256 equally likely draws.
  struct Grid {
    Half scale;
    std::array<std::uint8_t, 256> codes;
  };

  bool in_halves_;
  std::vector<Half> halves_;
  std::array<Grid, 8> grids_{};
};

}  // namespace pi::synth
