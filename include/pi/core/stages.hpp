// Where a pass's time goes.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>

#include "pi/core/isa.hpp"

namespace pi::inline PI_ISA {

enum class Stage : std::uint8_t {
  other,      // embeddings and norms
  attention,  // with its matrices, the cold rows too
  predictor,  // and the choice of neurons
  hot,
  link,  // cold neurons that the GPU fetches, as far as nothing hid them
  cpu,   // handing the others to the CPU, and waiting for it
  head,
};

inline constexpr std::array<std::string_view, 7> stage_names{"other", "attention", "predictor", "hot",
                                                             "link",  "cpu",       "head"};

// Sums over passes.
struct StageTimes {
  std::array<double, stage_names.size()> seconds{};  // on the device; together, the whole pass
  double host_seconds = 0;                           // of the CPU's work on cold weights, which overlaps a GPU's
  double link_seconds = 0;                           // for which cold weights were being fetched

  double& operator[](Stage stage) { return seconds[static_cast<int>(stage)]; }
  double operator[](Stage stage) const { return seconds[static_cast<int>(stage)]; }
};

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

class Stopwatch {
 public:
  // The seconds since the last call.
  double lap() {
    const auto before = std::exchange(start_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(start_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// `times` may be null.
void time_host_work(StageTimes* times, const auto& work) {
  Stopwatch stopwatch;
  work();
  if (times != nullptr) times->host_seconds += stopwatch.lap();
}

}  // namespace pi::detail::inline PI_ISA
