// Times a pass's stages on the GPU. A tiny kernel notes the time at each change, so it works inside a graph too.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pi/core/stages.hpp"
#include "pi/cuda/operations.hpp"
#include "pi/cuda/resources.hpp"

namespace pi::detail::inline PI_ISA {

class GpuStageClock {
 public:
  // Null stops it.
  void add_to(StageTimes* times) {
    times_ = times;
    if (runs() && !stamps_) stamps_ = allocate_mapped(most_stamps * sizeof(std::int64_t));
  }

  bool runs() const { return times_ != nullptr; }
  StageTimes* times() const { return times_; }
  const std::vector<Stage>& stages() const { return stages_; }

  void begin(gpu::Stream stream) {
    stages_.clear();
    enter(Stage::other, stream);
  }

  void enter(Stage stage, gpu::Stream stream) {
    if (!runs()) return;
    if (stages_.size() == most_stamps) throw Error("a pass has too many stages to time");
    gpu::stamp(stamps() + stages_.size(), stream);
    stages_.push_back(stage);
  }

  // Once a pass with these stages has ended.
  void collect(std::span<const Stage> stages) const {
    for (std::size_t at = 1; at < stages.size(); ++at)
      (*times_)[stages[at - 1]] += 1e-9 * static_cast<double>(stamps()[at] - stamps()[at - 1]);
  }

 private:
  static constexpr std::size_t most_stamps = 1 << 14;

  std::int64_t* stamps() const { return reinterpret_cast<std::int64_t*>(stamps_.get()); }

  StageTimes* times_ = nullptr;
  Buffer stamps_;
  std::vector<Stage> stages_;
};

}  // namespace pi::detail::inline PI_ISA
