// Keeps translation units that were built with different -m flags apart. Inline functions with the same name are
// merged by the linker, so a baseline unit could end up running another unit's AVX-512 copy. The library therefore
// lives in an inline namespace, PI_ISA, named after the instruction set that the compiler was told to assume.
#pragma once

#if defined(__AVX512F__)
#define PI_ISA avx512_build
#elif defined(__AVX2__)
#define PI_ISA avx2_build
#elif defined(__AVX__)
#define PI_ISA avx_build
#else
#define PI_ISA baseline_build
#endif

// Marks the few functions that nvcc shares with the host compiler. They sit outside PI_ISA, so that both compilers
// agree on their types' names, and are always inlined, so that there is no copy for the linker to merge.
#ifdef __CUDACC__
#define PI_PORTABLE __host__ __device__ __forceinline__
#else
#define PI_PORTABLE __attribute__((always_inline)) inline
#endif
