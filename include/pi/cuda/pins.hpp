// Host memory that the GPU may read in place.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>

#include "pi/core/units.hpp"
#include "pi/cuda/driver.hpp"

namespace pi::detail::inline PI_ISA {

class Pins {
 public:
  Pins() = default;
  Pins(const Pins&) = delete;
  Pins& operator=(const Pins&) = delete;
  ~Pins() {
    for (const auto& [begin, end] : ranges_) gpu::unpin(begin);
  }

  // Whether all their pages are now pinned. The driver takes a page only once, and neighbouring tensors share some.
  bool add(std::span<const std::byte> bytes) {
    const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
    const std::byte* begin = bytes.data() - reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
    const std::byte* end = begin + round_up(bytes.data() + bytes.size() - begin, static_cast<Bytes>(page));
    if (const auto after = ranges_.upper_bound(begin); after != ranges_.begin())
      begin = std::max(begin, std::prev(after)->second);
    while (begin < end) {
      const auto next = ranges_.lower_bound(begin);
      const std::byte* stop = next == ranges_.end() ? end : std::min(end, next->first);
      if (begin < stop) {
        if (failure_ == nullptr) failure_ = gpu::pin(begin, stop - begin);
        if (failure_ != nullptr) return false;
        ranges_.emplace(begin, stop);
      }
      begin = stop == end ? end : next->second;
    }
    return true;
  }

  // Why pinning has stopped, if it has.
  gpu::Status failure() const { return failure_; }

 private:
  std::map<const std::byte*, const std::byte*> ranges_;
  gpu::Status failure_ = nullptr;
};

}  // namespace pi::detail::inline PI_ISA
