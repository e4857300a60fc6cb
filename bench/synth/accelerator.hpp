// Runs fitting's large products on a GPU.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "pi/cuda/queue.hpp"
#include "pi/prepare/fitting/algebra.hpp"

namespace pi::synth {

// For one thread. Each product uploads its weights anew: that is a small part of its time.
inline detail::Accelerator accelerator_on(const Cuda& device) {
  return [device, queue = std::make_shared<CudaQueue>(device)](const Tensor<Cpu>& x, const Matrix<Cpu>& weights,
                                                               bool by_neuron, const Tensor<Cpu>& out) {
    const Format& format = weights.kernels->format;
    Cuda::Store store(device, weights.rows * detail::round_up(format.bytes(weights.columns), 16));
    const Matrix<Cuda> matrix = store.place(detail::find_kernels<detail::BuiltInQuant>(device, format.id),
                                            {format, weights.data, weights.rows, weights.columns, weights.stride});
    const auto copy = [&](const Tensor<Cpu>& from, const Tensor<Cpu>& to) {
      device.host().pool()->run(from.rows(),
                                [&](int row, int /*worker*/) { std::ranges::copy(from.row(row), to.data(row)); });
    };
    const auto pass = [&] {
      const Tensor<Cuda> input =
          queue->feed(x.columns(), [&](auto /*rows*/, const Tensor<Cpu>& staged) { copy(x, staged); });
      if (!by_neuron) {
        const std::array product{Product<Cuda>{matrix, nullptr, queue->tensor(x.rows(), out.columns())}};
        queue->multiply(product, input);
        return product[0].out;
      }
      Tensor<Cuda> sums =
          queue->feed(out.columns(), [](auto /*rows*/, const Tensor<Cpu>& staged) { staged.matrix().setZero(); });
      detail::Arena scratch([&](Bytes size) { return device.allocate(size); }, 2_MiB);
      detail::GpuOperand(input, scratch, queue->stream())
          .add_output({.down = matrix, .down_by_neuron = true}, {}, sums);
      queue->download(sums.slice_rows(0, 1));  // waits, while the scratch still exists
      return sums;
    };
    copy(queue->run(std::vector<Row>(x.rows()), pass, /*repeatable=*/false), out);
  };
}

}  // namespace pi::synth
