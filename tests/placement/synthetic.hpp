// The costs and profiles of synthetic models, small and full-size.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "pi/placement/placement.hpp"

namespace pi::test {

struct Problem {
  Profile profile;
  Costs costs;
};

// Probits that are normal across neurons give the skew of real ReLU models: these, 18% firing.
inline std::vector<float> skewed_rates(int count, std::mt19937& random) {
  std::normal_distribution<float> probit(-1.64F, 1.49F);
  std::vector<float> rates(count);
  for (float& rate : rates) rate = std::round(16384 * std::erfc(-probit(random) / std::sqrt(2.0F)) / 2) / 16384;
  return rates;
}

// Groups of unlike sizes and kinds, on a machine where neither bytes nor hand-offs can be ignored.
inline Problem small_problem(std::uint32_t seed, int groups, int most_units) {
  std::mt19937 random(seed);
  const auto from = [&](int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); };
  Problem problem;
  problem.costs.machine = {true, 1.0 * from(2, 20), 1, 1.0 * from(0, 30 * most_units)};
  for (int index = 0; index < groups; ++index) {
    WeightGroup group{std::to_string(index), WeightGroup::Kind::rows, from(1, most_units), from(40, 99), from(1, 3)};
    if (from(0, 3) > 0) {
      group.kind = WeightGroup::Kind::neurons;
      group.reorderable = from(0, 3) > 0;
      group.later_bytes = group.unit_bytes * 2 / 3;
      group.gate_first = from(0, 3) > 0;
      group.above_floors = group.gate_first ? 1 : 0.5;
      if (from(0, 1) > 0) group.predictor = {from(0, 40), from(1, 12), 2};
      problem.profile[group.name] = skewed_rates(group.units, random);
    }
    problem.costs.groups.push_back(group);
  }
  return problem;
}

// Llama-70B's shape in Q4_0, as a prepared file has it.
struct LargeModel {
  bool relu = true;          // with 2-bit predictors
  bool mixed_sizes = false;  // every third layer's down matrix in Q6_K
  int layers = 80;

  Problem problem() const {
    constexpr int width = 8192, neurons = 28672;
    constexpr Bytes row = width * 18 / 32, wider_row = width * 210 / 256;
    std::mt19937 random(1);
    Problem made;
    auto& groups = made.costs.groups;
    for (int layer = 0; layer < layers; ++layer) {
      for (const auto& [name, rows] : {std::pair{"q", width}, {"k", 1024}, {"v", 1024}, {"output", width}}) {
        groups.push_back({fmt::format("blk.{}.attn_{}", layer, name), WeightGroup::Kind::rows, rows, row});
      }
      const std::string name = fmt::format("blk.{}.ffn", layer);
      const Bytes later = row + (mixed_sizes && layer % 3 == 0 ? wider_row : row);
      groups.push_back({name, WeightGroup::Kind::neurons, neurons, row + later, 32, true, later, relu});
      if (relu) groups.back().predictor = {8 * width, width * 10 / 32 + 4, 2};
      std::ranges::sort(made.profile[name] = skewed_rates(neurons, random), std::ranges::greater{});
    }
    groups.push_back({"output", WeightGroup::Kind::rows, 32000, wider_row});
    return made;
  }
};

}  // namespace pi::test
