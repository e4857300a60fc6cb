// The frequencies of rotary position embeddings, and the ways in which models stretch them.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "pi/nn/loader.hpp"

namespace pi::inline PI_ISA {

// Converters to GGUF reorder some architectures' query and key rows. Hugging Face's order is kept here, in prepared
// files too, and marked by a key. `usual` is for files without it.
template <Device D>
RopeStyle stored_rope_style(const Loader<D>& in, RopeStyle usual) {
  const auto style = in.metadata().get("pi.rope_style", std::string());
  if (!style.empty() && style != "neox") in.refuse("the RoPE style {:?} is not supported", style);
  return style.empty() ? usual : RopeStyle::neox;
}

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

inline double rope_frequency(double base, int pair, int head_size) { return std::pow(base, -2.0 * pair / head_size); }

// Radians per position, for each pair of a head's values.
template <Device D>
std::vector<float> rope_frequencies(const Loader<D>& in, int head_size) {
  if (const int rotated = in.size("rope.dimension_count", head_size); rotated != head_size) {
    in.refuse("rotating only {} of a head's {} values is not supported", rotated, head_size);
  }
  const auto type = in.setting("rope.scaling.type", std::string("linear"));
  if (type != "linear" && type != "none") in.refuse("the RoPE scaling {:?} is not supported", type);
  const float base = in.setting("rope.freq_base", 10000.0F);
  const float factor = type == "none" ? 0 : in.setting("rope.scaling.factor", in.setting("rope.scale_linear", 0.0F));

  std::vector<float> values(head_size / 2, 1);
  if (in.root().has("rope_freqs.weight")) values = in.root().vector("rope_freqs.weight", head_size / 2);
  for (int pair = 0; pair < head_size / 2; ++pair) {
    values[pair] =
        static_cast<float>(rope_frequency(base, pair, head_size) / values[pair] / (factor != 0 ? factor : 1));
    if (!(values[pair] > 0) || std::isinf(values[pair])) in.refuse("the RoPE base or scaling is not a positive number");
  }
  return values;
}

// Llama 3.1 slows its long waves by a factor, keeps its short ones, and blends those between.
inline std::vector<float> llama3_rope_divisors(const Metadata& scaling, double base, int head_size) {
  const auto factor = scaling.get<double>("factor"), trained = scaling.get<double>("original_max_position_embeddings");
  const auto low = scaling.get<double>("low_freq_factor"), high = scaling.get<double>("high_freq_factor");
  std::vector<float> divisors(head_size / 2);
  for (int pair = 0; pair < head_size / 2; ++pair) {
    const double turns = trained * rope_frequency(base, pair, head_size) / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    divisors[pair] = static_cast<float>(1 / (kept + (1 - kept) / factor));
  }
  return divisors;
}

}  // namespace pi::detail::inline PI_ISA
