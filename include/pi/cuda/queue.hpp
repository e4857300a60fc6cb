// The GPU's operations, as core/device.hpp describes them. Each only enqueues.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

#include "pi/cuda/passes.hpp"

namespace pi::inline PI_ISA {

class CudaQueue {
 public:
  using Ticket = detail::GpuPasses::Ticket;

  explicit CudaQueue(const Cuda& device, const QueueLimits& limits = {})
      : scratch_([device](Bytes size) { return device.allocate(size); }, 2_MiB), passes_(device, scratch_) {
    scratch_.take(limits.scratch);  // the arena keeps it
  }
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;
  ~CudaQueue() = default;

  // A cudaStream_t, for a user's own kernels.
  CUstream_st* stream() const { return passes_.stream(); }

  // How many passes were one graph launch, and how many of those launches gave up waiting and were run again.
  int replayed() const { return passes_.replayed(); }
  int redone() const { return passes_.redone(); }

  Tensor<Cpu> run(std::span<const Row> rows, const std::function<Tensor<Cuda>()>& pass, bool repeatable) {
    return passes_.run(rows, pass, repeatable);
  }

  Tensor<Cuda> tensor(int rows, int columns) { return scratch_.tensor<Cuda>(rows, columns); }
  Tensor<Cuda> feed(int columns, const Feed& fill) { return passes_.feed(passes_.header().row_count, columns, fill); }
  template <class T>
  Tensor<Cpu, T> download(const Tensor<Cuda, T>& x) {
    return passes_.download(x);
  }
  Tensor<Cuda> upload(const Tensor<Cpu>& x) { return passes_.upload(x); }

  Tensor<Cuda> output_rows(const Tensor<Cuda>& x) {
    auto out = tensor(passes_.header().output_count, x.columns());
    detail::gpu::pick_rows(detail::plain(x), passes_.header().outputs, detail::plain(out), stream());
    return out;
  }

  Tensor<Cuda> rms_norm(const Tensor<Cuda>& x, const float* gain, float epsilon) {
    auto out = tensor(x.rows(), x.columns());
    detail::gpu::rms_norm(detail::plain(x), gain, epsilon, detail::plain(out), stream());
    return out;
  }

  Tensor<Cuda> standardize(const Tensor<Cuda>& x, const float* mean, const float* scale, int columns) {
    auto out = tensor(x.rows(), columns);
    detail::gpu::standardize(detail::plain(x), mean, scale, detail::plain(out), stream());
    return out;
  }

  void activate(const Tensor<Cuda>& x, Activation activation) const {
    detail::gpu::activate(detail::plain(x), activation, stream());
  }

  void multiply(std::span<const Product<Cuda>> products, const Tensor<Cuda>& x) {
    if (x.rows() > 0) operand(x).multiply(products);
  }

  Tensor<Cuda> attend(const Tensor<Cuda>& queries, const Tensor<Cuda>& keys, const Tensor<Cuda>& values,
                      const Heads& heads, const KeyValues& cache) {
    using detail::plain;
    detail::gpu::rotate_and_store({plain(queries), plain(keys), plain(values), passes_.header().rows, heads, cache},
                                  stream());
    return attend_to_cache(queries, heads, cache, /*to_source=*/false);
  }

  void store_source(const Tensor<Cuda>& keys, const Tensor<Cuda>& values, const Heads& heads, const KeyValues& cache) {
    using detail::plain;
    detail::gpu::rotate_and_store(
        {{}, plain(keys), plain(values), passes_.header().rows, heads.without_positions(), cache}, stream());
  }

  Tensor<Cuda> attend_to_source(const Tensor<Cuda>& queries, const Heads& heads, const KeyValues& cache) {
    return attend_to_cache(queries, heads.without_positions(), cache, /*to_source=*/true);
  }

  Selection<Cuda> select(const Tensor<Cuda>& scores, float threshold, const std::int32_t* indices, int count) {
    auto selection = scratch_.tensor<Cuda, std::int32_t>(scores.rows(), 1 + count);
    detail::gpu::select(detail::plain(scores), threshold, indices, detail::plain(selection), stream());
    return selection;
  }

  Tensor<Cuda> feed_forward(const Neurons<Cuda>& neurons, const Tensor<Cuda>& x, const Selection<Cuda>& selection,
                            const Tensor<Cuda>& y) {
    using detail::gpu::Finish;
    auto values = tensor(x.rows(), neurons.count());
    if (x.rows() == 0) return values;
    detail::GpuOperand input = operand(x);
    input.multiply(neurons.gate, values, Finish::activate, neurons.activation, selection);
    if (selection) detail::gpu::clear_unselected(detail::plain(values), detail::plain(selection), stream());
    if (neurons.up) input.multiply(neurons.up, values, Finish::gate, neurons.activation, selection);
    if (neurons.down_by_neuron) {
      operand(values).accumulate(neurons.down, selection, y);
    } else {
      operand(values).multiply(neurons.down, y, Finish::add);
    }
    return values;
  }

  Ticket start(const Tensor<Cuda>& x, const Selection<Cuda>& selection, int columns, const HostJob& job) {
    return passes_.start(x, selection, columns, job);
  }

  void join(const Ticket& ticket, const Tensor<Cuda>& y, Write write) { passes_.join(ticket, y, write); }

 private:
  detail::GpuOperand operand(const Tensor<Cuda>& x) { return {x, scratch_, stream()}; }

  Tensor<Cuda> attend_to_cache(const Tensor<Cuda>& queries, const Heads& heads, const KeyValues& cache,
                               bool to_source) {
    using detail::plain;
    const int blocks = queries.rows() * heads.count;
    const int splits = std::clamp(std::min(512 / blocks, cache.slots / 128), 1, 16);
    auto out = tensor(queries.rows(), queries.columns());
    const auto partials = tensor(splits > 1 ? blocks * splits : 0, heads.size + 2);
    detail::gpu::attend(
        {plain(queries), plain(out), passes_.header().rows, heads, cache, to_source, splits, plain(partials)},
        stream());
    return out;
  }

  detail::Arena scratch_;
  detail::GpuPasses passes_;
};

static_assert(Device<Cuda>);

}  // namespace pi::inline PI_ISA
