// The tensor cores' instructions, with Turing's stand-ins for those that it lacks. In a fragment, lane l has the
// columns 2 * (l % 4) and the next, of the row l / 4 in each 8 x 8 square.
#pragma once

#include "pi/cuda/kernels/warp.cuh"

namespace pi::detail::gpu {

// sums[16, 8] += left[16, 16] * right[16, 8]. Left's squares go down first; right's lie transposed.
__device__ inline void multiply_add(float (&sums)[4], const Words& left, unsigned right_first, unsigned right_second) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_first), "r"(right_second));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(half == 0 ? right_first : right_second));
  }
#endif
}

__device__ inline unsigned shared_address(const void* at) {
  return static_cast<unsigned>(__cvta_generic_to_shared(at));
}

// Four squares from shared memory. Each lane gives the address of one of their 32 rows.
template <bool Transposed = false>
__device__ inline Words load_squares(const Words* row) {
  Words out;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row)));
  }
  return out;
}

// Starts a copy to shared memory, or else of zeros. await_copies() ends it.
__device__ inline void copy_or_clear(Words* to, const void* from, bool copies) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(copies ? 16 : 0));
#else
  *to = copies ? read_words(from) : Words{};
#endif
}

__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

}  // namespace pi::detail::gpu
