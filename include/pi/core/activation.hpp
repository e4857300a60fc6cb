// A neuron's activation function. It is run-time data, since it comes from the model's file.
#pragma once

#include <cmath>
#include <cstdint>

#include "pi/core/isa.hpp"

namespace pi {

struct Activation {
  enum class Kind : std::uint8_t { silu, gelu, gelu_tanh, relu, squared_relu };

  Kind kind = Kind::silu;
  float threshold = 0;   // of the ReLUs: values up to it become zero, and the others pass unchanged
  bool on_both = false;  // whether a gated neuron's second branch goes through it too

  // Whether neurons often give exactly zero. Those that do need only their first row to be read.
  PI_PORTABLE bool is_sparse() const { return kind == Kind::relu || kind == Kind::squared_relu; }

  PI_PORTABLE float operator()(float x) const {
    if (is_sparse()) return x <= threshold ? 0 : kind == Kind::relu ? x : x * x;
    if (kind == Kind::gelu) return x * (0.5F + 0.5F * erff(x * 0.70710678F));
    return x / (1 + expf(kind == Kind::silu ? -x : -x * (tanh_linear + tanh_cubic * x * x)));
  }

  // GELU's usual approximation is x * sigmoid(linear * x + cubic * x^3).
  static constexpr float tanh_linear = 1.59576912F, tanh_cubic = 0.07135482F;
};

}  // namespace pi
