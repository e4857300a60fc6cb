// Loads any supported model, by the architecture that its file names. This compiles every architecture for every
// format and device, so the umbrella header leaves it out.
#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include "pi/auto/device_choice.hpp"
#include "pi/models/llama.hpp"
#include "pi/runtime/load.hpp"

namespace pi::detail::inline PI_ISA {

template <Device D>
Model load_named(Checkpoint checkpoint, const AnyPolicy& policy, const LoadOptions& options) {
  const std::string name = architecture_of(checkpoint);
  if (name == Llama<AnyQuant, D>::architecture) return load<Llama<AnyQuant, D>>(std::move(checkpoint), policy, options);
  throw Error("{}: the architecture {:?} is not supported", checkpoint.path.string(), name);
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

inline Model load_model(const std::filesystem::path& path, const LoadOptions& options = {},
                        DeviceChoice device = DeviceChoice::automatic, const AnyPolicy& policy = HottestFirst{}) {
  Checkpoint checkpoint = open_checkpoint(path);
  if (uses_gpu(device)) {
#ifdef PI_WITH_CUDA
    return detail::load_named<Cuda>(std::move(checkpoint), policy, options);
#endif
  }
  return detail::load_named<Cpu>(std::move(checkpoint), policy, options);
}

}  // namespace pi::inline PI_ISA
