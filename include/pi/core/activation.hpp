// A neuron's activation function. It is run-time data, since it comes from the model's file.
#pragma once

#include <cmath>
#include <cstdint>

#include "pi/core/isa.hpp"

namespace pi {

struct Activation {
  enum class Kind : std::uint8_t { silu, relu };

  Kind kind = Kind::silu;

  // Whether neurons often give exactly zero. Those that do need only their first row to be read.
  PI_PORTABLE bool is_sparse() const { return kind == Kind::relu; }

  PI_PORTABLE float operator()(float x) const {
    if (kind == Kind::relu) return x > 0 ? x : 0;
    return x / (1 + expf(-x));
  }
};

}  // namespace pi
