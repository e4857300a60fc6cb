// Ownership of what the CUDA runtime hands out, and the ledger that holds the process to its budget.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>

#include "pi/core/arena.hpp"
#include "pi/core/error.hpp"
#include "pi/cuda/driver.hpp"

namespace pi::detail::inline PI_ISA {

inline void check(gpu::Status failure, std::string_view doing) {
  if (failure != nullptr) throw Error("the GPU failed while {}: {}", doing, failure);
}

template <class Handle, void (*Destroy)(Handle)>
struct Destroyer {
  void operator()(Handle handle) const { Destroy(handle); }
};

template <class Handle, void (*Destroy)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, Destroy>>;

using OwnedStream = Owned<gpu::Stream, gpu::destroy_stream>;
using OwnedEvent = Owned<gpu::Event, gpu::destroy_event>;
using OwnedGraph = Owned<gpu::Graph, gpu::destroy_graph>;

inline OwnedStream make_stream(bool urgent = false) {
  gpu::Stream stream = nullptr;
  check(gpu::create_stream(&stream, urgent), "making a stream");
  return OwnedStream(stream);
}

inline OwnedEvent make_event() {
  gpu::Event event = nullptr;
  check(gpu::create_event(&event), "making an event");
  return OwnedEvent(event);
}

inline Buffer allocate_mapped(Bytes size) {
  void* memory = nullptr;
  check(gpu::allocate_mapped(size, &memory), "pinning host memory");
  return {static_cast<std::byte*>(memory), gpu::release_mapped};
}

class GpuLedger : public std::enable_shared_from_this<GpuLedger> {
 public:
  explicit GpuLedger(std::optional<Bytes> budget) {
    if (const gpu::Status failure = gpu::open_card(&card_)) throw Error("cannot use a GPU: {}", failure);
    // Where NVML does not answer: the context's own memory, and a stack for each thread that can be resident.
    driver_ = 128_MiB + 1536 * card_.resident_threads;
    measure();
    const Bytes most = driver_ + card_.free_memory;
    budget_ = budget ? std::min(*budget, most - late_driver_memory) : most - margin;
    planned_driver_ = driver_ + late_driver_memory;
  }

  const gpu::Card& card() const { return card_; }
  Bytes budget() const { return budget_; }

  Bytes driver() const { return planned_driver_; }

  Bytes taken() const {
    const std::scoped_lock lock(mutex_);
    return planned_driver_ + allocated_;
  }

  Bytes peak() {
    const std::scoped_lock lock(mutex_);
    measure();
    return peak_;
  }

  Buffer allocate(Bytes size) {
    size = round_up(size, 2_MiB);  // as the driver does
    if (size == 0) return nullptr;
    const std::scoped_lock lock(mutex_);
    if (planned_driver_ + allocated_ + size > budget_) {
      throw Error("{} more would exceed the GPU budget of {}", format_bytes(size), format_bytes(budget_));
    }
    void* memory = nullptr;
    check(gpu::allocate(size, &memory), fmt::format("allocating {}", format_bytes(size)));
    allocated_ += size;
    return {static_cast<std::byte*>(memory),
            [self = shared_from_this(), size](std::byte* data) { self->release(data, size); }};
  }

 private:
  // Kernels are loaded at their first launch, and graphs take memory when they are made.
  static constexpr Bytes late_driver_memory = 48_MiB;

  // Left for other programs, such as a desktop, when no budget is given.
  static constexpr Bytes margin = 384_MiB;

  void release(std::byte* data, Bytes size) {
    const std::scoped_lock lock(mutex_);
    measure();
    gpu::release(data);
    allocated_ -= size;
  }

  // Use only grows between releases, so measuring before each finds the peak.
  void measure() {
    if (const Bytes held = gpu::process_memory(card_); held > 0) driver_ = held - allocated_;
    peak_ = std::max(peak_, driver_ + allocated_);
  }

  gpu::Card card_{};
  mutable std::mutex mutex_;
  Bytes budget_ = 0, driver_ = 0, planned_driver_ = 0, allocated_ = 0, peak_ = 0;
};

}  // namespace pi::detail::inline PI_ISA
