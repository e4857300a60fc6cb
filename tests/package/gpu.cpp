// Links pi::cuda and the CUDA runtime from a project that has only a C++ compiler, and calls them.
#include <cstdio>
#include <pi/cuda/cuda.hpp>

int main() {
  const std::string reason = pi::Cuda::unavailable_reason();
  std::printf("the CUDA runtime answers: %s\n", reason.empty() ? "there is a GPU" : reason.c_str());
}
