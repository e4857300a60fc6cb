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

struct Rotation {
  std::vector<float> frequencies;  // in radians per position, for each pair of a head's values
  float magnitude = 1;             // by which it multiplies queries and keys
};

// YaRN keeps the waves that turned often in training, slows the others by its factor, and blends those between. This
// is the share of slowing for each pair.
template <Device D>
std::vector<double> yarn_blend(const Loader<D>& in, double base, int head_size) {
  in.refuse_setting("rope.scaling.yarn_log_multiplier");
  if (in.setting("rope.scaling.yarn_ext_factor", 1.0) != 1) in.refuse_setting("rope.scaling.yarn_ext_factor");
  const double trained = in.size("rope.scaling.original_context_length", in.size("context_length"));
  const auto pair_that_turned = [&](double turns) {
    return head_size * std::log(trained / (2 * std::numbers::pi * turns)) / (2 * std::log(base));
  };
  double first = pair_that_turned(in.setting("rope.scaling.yarn_beta_fast", 32.0));
  double last = pair_that_turned(in.setting("rope.scaling.yarn_beta_slow", 1.0));
  if (in.setting("rope.scaling.yarn_truncate", true)) first = std::floor(first), last = std::ceil(last);
  first = std::max(first, 0.0), last = std::min(last, head_size - 1.0);
  std::vector<double> blend(head_size / 2);
  for (int pair = 0; pair < head_size / 2; ++pair)
    blend[pair] = std::clamp((pair - first) / (last != first ? last - first : 1e-3), 0.0, 1.0);
  return blend;
}

template <Device D>
Rotation read_rotation(const Loader<D>& in, int head_size) {
  const int pairs = head_size / 2;
  if (const int rotated = in.size("rope.dimension_count", head_size); rotated != head_size) {
    in.refuse("rotating only {} of a head's {} values is not supported", rotated, head_size);
  }
  const auto type = in.setting("rope.scaling.type", std::string("linear"));
  if (type != "linear" && type != "none" && type != "yarn") in.refuse("the RoPE scaling {:?} is not supported", type);
  const float base = in.setting("rope.freq_base", 10000.0F);
  float factor = type == "none" ? 1 : in.setting("rope.scaling.factor", in.setting("rope.scale_linear", 1.0F));
  if (factor == 0) factor = 1;

  Rotation rotation{std::vector<float>(pairs, 1), in.setting("rope.scaling.attn_factor", 1.0F)};
  if (type == "yarn")
    rotation.magnitude *= in.setting("rope.scaling.yarn_attn_factor", 1 + 0.1F * std::log(std::max(factor, 1.0F)));
  if (!(rotation.magnitude > 0 && rotation.magnitude < 1e3))
    in.refuse("RoPE's attention factor cannot be {}", rotation.magnitude);
  const std::vector<double> blend = type == "yarn" ? yarn_blend(in, base, head_size) : std::vector<double>(pairs, 1);
  const std::vector<float> divisors =
      in.root().has("rope_freqs.weight") ? in.root().vector("rope_freqs.weight", pairs) : rotation.frequencies;
  for (int pair = 0; pair < pairs; ++pair) {
    float& frequency = rotation.frequencies[pair];
    frequency = static_cast<float>(rope_frequency(base, pair, head_size) / divisors[pair] *
                                   std::lerp(1.0, 1.0 / factor, blend[pair]));
    if (!(frequency > 0) || std::isinf(frequency)) in.refuse("the RoPE base or scaling is not a positive number");
  }
  return rotation;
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
