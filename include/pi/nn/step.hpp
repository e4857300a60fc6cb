// One forward pass, as the layers see it.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "pi/cpu/queue.hpp"

namespace pi::inline PI_ISA {

// What an FFN did in a step. The tensors are valid only during the call.
struct Firing {
  std::string_view name;
  Activation activation;
  Tensor<Cpu> input;   // [rows, width]
  Tensor<Cpu> values;  // [rows, neurons], in the file's order; zero for a neuron that was skipped
};

using Observer = std::function<void(const Firing&)>;

template <Device D>
class Step {
 public:
  Step(typename D::Queue& queue, std::span<const KeyValues> caches, const Observer& observer)
      : queue_(queue), caches_(caches), observer_(observer) {}

  typename D::Queue& queue() const { return queue_; }
  const KeyValues& cache(int index) const { return caches_[index]; }

  // Usually empty. A step that has one is never captured.
  const Observer& observer() const { return observer_; }

 private:
  typename D::Queue& queue_;
  std::span<const KeyValues> caches_;
  const Observer& observer_;
};

}  // namespace pi::inline PI_ISA
