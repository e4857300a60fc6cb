// Loads any supported model, by the architecture that its file names. This compiles every architecture for every
// format and device, so the umbrella header leaves it out.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "pi/cuda/queue.hpp"
#include "pi/models/llama.hpp"
#include "pi/runtime/load.hpp"

namespace pi::inline PI_ISA {

enum class DeviceChoice : std::uint8_t { automatic, cpu, cuda };

// Any PlacementPolicy.
using AnyPolicy = std::function<Placement(const Profile&, const Costs&, Bytes)>;

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

template <Device D>
Model load_named(Checkpoint checkpoint, const AnyPolicy& policy, const LoadOptions& options) {
  const std::string name = architecture_of(checkpoint);
  if (name == Llama<AnyQuant, D>::architecture) return load<Llama<AnyQuant, D>>(std::move(checkpoint), policy, options);
  throw Error("{}: the architecture {:?} is not supported", checkpoint.path.string(), name);
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

// Why there is no GPU to use; empty if there is one.
inline std::string gpu_unavailable_reason() {
#ifdef PI_WITH_CUDA
  return Cuda::unavailable_reason();
#else
  return "this program was built without CUDA";
#endif
}

inline Model load_model(const std::filesystem::path& path, const LoadOptions& options = {},
                        DeviceChoice device = DeviceChoice::automatic, const AnyPolicy& policy = HottestFirst{}) {
  Checkpoint checkpoint = open_checkpoint(path);
  if (device != DeviceChoice::cpu) {
    const std::string reason = gpu_unavailable_reason();
    if (device == DeviceChoice::cuda && !reason.empty()) throw Error("cannot use a GPU: {}", reason);
#ifdef PI_WITH_CUDA
    if (reason.empty()) return detail::load_named<Cuda>(std::move(checkpoint), policy, options);
#endif
  }
  return detail::load_named<Cpu>(std::move(checkpoint), policy, options);
}

}  // namespace pi::inline PI_ISA
