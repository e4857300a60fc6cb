// Times a pass's stages on the GPU. A tiny kernel notes the time at each change, so it works inside a graph too.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "pi/core/stages.hpp"
#include "pi/cuda/operations.hpp"
#include "pi/cuda/resources.hpp"

namespace pi::detail::inline PI_ISA {

class GpuStageClock {
 public:
  using Mark = std::optional<Stage>;  // the stage that begins; none for either end of a fetch

  // Null stops it.
  void add_to(StageTimes* times) {
    times_ = times;
    if (runs() && !stamps_) stamps_ = allocate_mapped(most_stamps * sizeof(std::int64_t));
  }

  bool runs() const { return times_ != nullptr; }
  StageTimes* times() const { return times_; }
  const std::vector<Mark>& marks() const { return marks_; }

  void begin(gpu::Stream stream) {
    marks_.clear();
    enter(Stage::other, stream);
  }

  void enter(Stage stage, gpu::Stream stream) { mark({stage}, stream); }

  // Before a fetch, and again after it.
  void mark_fetch(gpu::Stream stream) { mark(std::nullopt, stream); }

  // Once a pass with these marks has ended.
  void collect(std::span<const Mark> marks) const {
    Stage stage = Stage::other;
    double entered = 0, sign = -1;
    for (std::size_t at = 0; at < marks.size(); ++at) {
      const double time = 1e-9 * static_cast<double>(stamps()[at] - stamps()[0]);
      if (const Mark& next = marks[at]) {
        (*times_)[std::exchange(stage, *next)] += time - std::exchange(entered, time);
      } else {
        times_->link_seconds += std::exchange(sign, -sign) * time;
      }
    }
  }

 private:
  static constexpr std::size_t most_stamps = 1 << 16;

  std::int64_t* stamps() const { return reinterpret_cast<std::int64_t*>(stamps_.get()); }

  void mark(const Mark& what, gpu::Stream stream) {
    if (!runs()) return;
    if (marks_.size() == most_stamps) throw Error("a pass has too many stages to time");
    gpu::stamp(stamps() + marks_.size(), stream);
    marks_.push_back(what);
  }

  StageTimes* times_ = nullptr;
  Buffer stamps_;
  std::vector<Mark> marks_;
};

}  // namespace pi::detail::inline PI_ISA
