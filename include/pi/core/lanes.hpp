// How the two cold lanes divide a pass's work, so that they end together: the GPU fetches, and the CPU reads the rest.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <iterator>

#include "pi/core/isa.hpp"

namespace pi::inline PI_ISA {

// The PCIe lane's share for passes of 4, 8 and 16 tokens. It grows as the CPU becomes bound by arithmetic.
using WideShares = std::array<double, 3>;

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

// With more tokens than these, the PCIe lane takes all of a dense matrix.
inline constexpr int most_shared_tokens = 16;

constexpr int tokens_of_share(int index) { return 4 << index; }

// Between the measured widths, it lies on a straight line.
inline double link_share_for(int tokens, double share, const WideShares& wide) {
  int narrower = 1;
  for (int i = 0; i < std::ssize(wide); ++i) {
    const int wider = tokens_of_share(i);
    const double next = std::max(share, wide[i]);
    if (tokens <= wider) return std::lerp(share, next, static_cast<double>(tokens - narrower) / (wider - narrower));
    narrower = wider;
    share = next;
  }
  return 1;
}

// The seconds of a pass, and of each lane's part of it.
struct PassTimes {
  double whole, cpu_lane, pcie_lane;
};

// The PCIe lane's share, in 32nds, at which both lanes end together. time_at(share) gives a trial's PassTimes. Each
// trial starts from the last one's answer, and the median answer counts, so one that other work disturbs does no harm.
double balanced_share(double share, const auto& time_at) {
  std::array<double, 3> answers{};
  for (double& answer : answers) {
    share = std::clamp(share, 1.0 / 16, 15.0 / 16);
    const PassTimes times = time_at(share);
    answer = share * times.cpu_lane / (share * times.cpu_lane + (1 - share) * times.pcie_lane);
    share = answer;
  }
  std::ranges::sort(answers);
  return std::round(32 * answers[1]) / 32;
}

// The chance that a predictor chooses a neuron for a token, in each sixteenth of an FFN's cold ones.
using ColdRates = std::array<double, 16>;

// A batch selects almost all of the hottest cold neurons, so their fetch over PCIe need not wait for the predictor.
// This is the share of the cold neurons, from the first on, at which both lanes end together. `share` is the same for a
// matrix whose rows are all read once.
inline double link_share_of_chosen(int tokens, double share, const ColdRates& rates) {
  constexpr double repeat_cost = 0.25;  // of a row that is in the CPU's cache already
  const double part = 1.0 / rates.size(), pace = 1 - share;
  double left = 0, taken = 1;  // the CPU's work from `taken` on
  for (std::size_t at = rates.size(); at-- > 0;) {
    const double any = 1 - std::pow(1 - rates[at], tokens), cost = any + repeat_cost * (tokens * rates[at] - any);
    const double lead = taken * pace - left * share, closing = pace + cost * share;
    if (lead <= part * closing) return lead > 0 ? std::max(0.0, taken - lead / closing) : taken;
    left += part * cost;
    taken -= part;
  }
  return 0;
}

}  // namespace pi::detail::inline PI_ISA
