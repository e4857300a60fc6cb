// Loads any supported model, by the architecture that its file names. This compiles every architecture for every
// format and device, so the umbrella header leaves it out.
#pragma once

#include <filesystem>
#include <string>
#include <type_traits>
#include <utility>

#include "pi/auto/device_choice.hpp"
#include "pi/models/arcee.hpp"
#include "pi/models/bamboo.hpp"
#include "pi/models/falcon.hpp"
#include "pi/models/gpt2.hpp"
#include "pi/models/llama.hpp"
#include "pi/models/opt.hpp"
#include "pi/models/qwen.hpp"
#include "pi/runtime/dry_run.hpp"

namespace pi::detail::inline PI_ISA {

template <class Stack, class... Others>
auto visit_one_of(const Checkpoint& checkpoint, const auto& visit) {
  const std::string name = architecture_of(checkpoint);
  if (takes_architecture<Stack>(name)) return visit(std::type_identity<Stack>());
  if constexpr (sizeof...(Others) > 0) {
    return visit_one_of<Others...>(checkpoint, visit);
  } else {
    throw Error("{}: the architecture {:?} is not supported", checkpoint.path.string(), name);
  }
}

// Calls visit(std::type_identity<Stack>()) for the checkpoint's architecture.
template <Device D, class Visit>
auto visit_architecture(const Checkpoint& checkpoint, const Visit& visit) {
  using Q = AnyQuant;
  return visit_one_of<Llama<Q, D>, Qwen<Q, D>, Falcon<Q, D>, Opt<Q, D>, Gpt2<Q, D>, Bamboo<Q, D>, Arcee<Q, D>>(
      checkpoint, visit);
}

template <class Visit>
auto visit_stack(const Checkpoint& checkpoint, [[maybe_unused]] bool on_gpu, const Visit& visit) {
#ifdef PI_WITH_CUDA
  if (on_gpu) return visit_architecture<Cuda>(checkpoint, visit);
#endif
  return visit_architecture<Cpu>(checkpoint, visit);
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

inline Model load_model(const std::filesystem::path& path, const LoadOptions& options = {},
                        DeviceChoice device = DeviceChoice::automatic, const AnyPolicy& policy = Balanced{}) {
  Checkpoint checkpoint = open_checkpoint(path);
  return detail::visit_stack(checkpoint, uses_gpu(device), [&]<class Stack>(std::type_identity<Stack>) {
    return load<Stack>(std::move(checkpoint), policy, options);
  });
}

// What load_model() would do. Unless the CPU is chosen, a machine with no GPU plans for an assumed card, by default
// one of 24 GiB.
inline Forecast dry_run_model(const std::filesystem::path& path, LoadOptions options = {},
                              DeviceChoice device = DeviceChoice::automatic, const AnyPolicy& policy = Balanced{}) {
  Checkpoint checkpoint = open_checkpoint(path);
  const bool on_gpu = device != DeviceChoice::cpu && uses_gpu(DeviceChoice::automatic);
  if (!on_gpu) options.vram = device == DeviceChoice::cpu ? std::nullopt : std::optional(options.vram.value_or(24_GiB));
  return detail::visit_stack(checkpoint, on_gpu, [&]<class Stack>(std::type_identity<Stack>) {
    return dry_run<Stack>(std::move(checkpoint), policy, options);
  });
}

}  // namespace pi::inline PI_ISA
