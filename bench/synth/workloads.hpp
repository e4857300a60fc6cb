// The synthetic models: the shapes of published ones, with their published sparsity.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "pi/quant/quant.hpp"

namespace pi::synth {

// The first channels of the residual always hold 1. Only an FFN's first matrix reads them, so they are its bias.
inline constexpr int constant_channels = 32;

enum class Family : std::uint8_t { llama, falcon, opt };

// A neuron's pre-activation has a mean of b deviations, and b is normal across neurons.
struct Planted {
  float mean, deviation;
  double hot_share;  // of the neurons, at the budget that the workload is meant for
};

struct Workload {
  std::string_view name;
  Family family;
  int width, neurons, layers, heads, key_heads, vocabulary;
  Format format;
  std::optional<Planted> planted;  // with none, the activation is SiLU

  bool gated() const { return family == Family::llama; }
  int key_width() const { return width / heads * key_heads; }
};

inline constexpr std::array workloads{
    Workload{"relu-70b", Family::llama, 8192, 28672, 80, 64, 8, 32000, format_of<Q4_0>, Planted{-1.64F, 1.49F, 0.47}},
    Workload{"falcon-40b", Family::falcon, 8192, 32768, 60, 128, 8, 65024, format_of<F16>,
             Planted{-2.07F, 0.76F, 0.03}},
    Workload{"opt-175b", Family::opt, 12288, 49152, 96, 96, 96, 50272, format_of<Q4_0>, Planted{-2.56F, 1.07F, 0}},
    Workload{"relu-7b", Family::llama, 4096, 14336, 32, 32, 8, 32000, format_of<Q4_0>, Planted{-1.68F, 1.03F, 0}},
    Workload{"dense-70b", Family::llama, 8192, 28672, 80, 64, 8, 32000, format_of<Q4_0>},
    Workload{"dense-7b", Family::llama, 4096, 14336, 32, 32, 8, 32000, format_of<Q4_0>},
};

}  // namespace pi::synth
