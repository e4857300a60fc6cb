// An operation of your own has an overload for each device. This one is x = limit * tanh(x / limit), in place.
#pragma once

#include <pi/cpu/queue.hpp>
#include <pi/cuda/queue.hpp>

#include "extending/kernels.hpp"

namespace extending {

inline void soft_cap(pi::CpuQueue& /*queue*/, const pi::Tensor<pi::Cpu>& x, float limit) {
  x.matrix() = limit * (x.matrix() / limit).array().tanh();
}

// A kernel on the queue's stream is captured with the rest of the pass, and replayed with the same arguments. So it
// must not wait for the GPU or allocate; queue.tensor() gives scratch memory.
inline void soft_cap(pi::CudaQueue& queue, const pi::Tensor<pi::Cuda>& x, float limit) {
  launch_soft_cap(x.data(), x.rows(), x.columns(), x.stride(), limit, queue.stream());
}

}  // namespace extending
