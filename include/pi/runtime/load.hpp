// Loads a model: its layers declare their weights, a policy places them within the budget, and they are committed.
#pragma once

#include <algorithm>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "pi/core/progress.hpp"
#include "pi/io/open.hpp"
#include "pi/placement/hottest_first.hpp"
#include "pi/runtime/load_options.hpp"
#include "pi/runtime/stack.hpp"
#include "pi/runtime/summary.hpp"
#include "pi/text/tokenizer_import.hpp"

namespace pi::detail::inline PI_ISA {

inline std::string architecture_of(const Checkpoint& checkpoint) {
  const bool hugging_face = checkpoint.container == Container::hugging_face;
  return checkpoint.metadata.get<std::string>(hugging_face ? "model_type" : "general.architecture");
}

inline void refuse_unsupported_container(const Checkpoint& checkpoint) {
  const Metadata& keys = checkpoint.metadata;
  const std::string path = checkpoint.path.string();
  if (const int version = keys.get("pi.format_version", 1); version < 1 || version > prepared_format_version) {
    throw Error("{}: prepared in format {}, and this release reads up to {}", path, version, prepared_format_version);
  }
  if (keys.get("split.count", 1) > 1) throw Error("{}: a GGUF that is split over several files is not supported", path);
  if (keys.contains("quantization_config")) {
    throw Error("{}: weights quantised with {:?} are not supported", path,
                keys.section("quantization_config").get("quant_method", std::string("an unnamed method")));
  }
}

template <class Stack>
void adapt(Checkpoint& checkpoint) {
  const std::string architecture = architecture_of(checkpoint);
  if constexpr (requires { Stack::architecture; }) {
    if (architecture != Stack::architecture) {
      throw Error("{}: the architecture is {:?}, not {}", checkpoint.path.string(), architecture, Stack::architecture);
    }
  }
  refuse_unsupported_container(checkpoint);
  if (checkpoint.container != Container::hugging_face) return;
  if constexpr (requires { Stack::import(checkpoint); }) Stack::import(checkpoint);
  checkpoint.metadata.set("general.architecture", checkpoint.metadata.get("general.architecture", architecture));
  const bool brought_tokenizer = checkpoint.metadata.contains("tokenizer.ggml.model");
  if (!brought_tokenizer) checkpoint.metadata.update(import_tokenizer(checkpoint.path));
}

inline std::optional<Tokenizer> tokenizer_of(const Metadata& keys) {
  const auto kind = keys.get("tokenizer.ggml.model", std::string("none"));
  return kind == "none" || kind == "no_vocab" ? std::nullopt : std::optional(Tokenizer(keys));
}

inline MemoryNeeds needs_of(const Inventory& inventory, const LoadOptions& options) {
  constexpr Bytes partial_sums = 6_MiB;  // and, before any session, the staging of uploads
  MemoryNeeds needs{.fixed = inventory.fixed_bytes,
                    .weights = inventory.costs.bytes(),
                    .cache_per_position = slot_bytes(inventory) * options.sequences,
                    .scratch_fixed = partial_sums + Bytes{sizeof(float)} * pass_outputs * inventory.vocabulary_size,
                    .sessions = options.sessions};
  for (const auto& [kind, bytes] : inventory.scratch_per_row) needs.scratch_per_row += bytes;
  return needs;
}

inline void plan(LoadedModel& model, const LoadOptions& options, Bytes budget, Bytes taken) {
  const Metadata& keys = model.inventory().checkpoint.metadata;
  const int trained = std::max(1, keys.get(keys.get<std::string>("general.architecture") + ".context_length", 8192));
  const int wanted = options.context != 0 ? options.context : std::min(trained, 8192);
  if (wanted < 1 || options.sequences < 1 || options.sessions < 1 || Bytes{wanted} * options.sequences > 1 << 24) {
    throw Error("cannot hold {} sequences of {} tokens in each of {} sessions", options.sequences, wanted,
                options.sessions);
  }
  MemoryNeeds needs = needs_of(model.inventory(), options);
  needs.taken = taken;
  model.plan = plan_memory(needs, budget, wanted, /*context_may_shrink=*/options.context == 0);
  model.slots = model.plan.context * options.sequences;
  if (model.plan.context < wanted) {
    model.notices.push_back(
        fmt::format("the context is {}, not {}, to fit the GPU budget", model.plan.context, wanted));
  }
  if (wanted > trained) model.notices.push_back(fmt::format("the model was trained for only {} positions", trained));
  if (model.on_gpu && options.vram > budget) {
    model.notices.push_back(fmt::format("the GPU has only {} to give, so that is the budget", format_bytes(budget)));
  }
}

}  // namespace pi::detail::inline PI_ISA

namespace pi::inline PI_ISA {

// Only a model's tokenizer. The weights need not be there, nor be of a supported architecture.
inline Tokenizer load_tokenizer(const std::filesystem::path& path) {
  const Checkpoint checkpoint = detail::is_present(path / "tokenizer.json")
                                    ? Checkpoint{.container = Container::hugging_face, .path = path}
                                    : open_checkpoint(path);
  const bool hugging_face = checkpoint.container == Container::hugging_face;
  auto tokenizer = detail::tokenizer_of(hugging_face ? import_tokenizer(checkpoint.path) : checkpoint.metadata);
  if (!tokenizer) throw Error("{}: the model has no tokenizer", path.string());
  return *std::move(tokenizer);
}

// Onto a device that exists, and that other models may share. It has its own threads and budget.
template <LayerStack Stack, PlacementPolicy Policy = HottestFirst>
Model load(const DeviceOf<Stack>& device, Checkpoint checkpoint, const Policy& policy = {},
           const LoadOptions& options = {}) {
  using D = DeviceOf<Stack>;
  detail::adapt<Stack>(checkpoint);
  const auto state =
      std::make_shared<detail::LoadState<D>>(detail::LoadState<D>{device, {std::move(checkpoint), options.quant}});
  detail::Inventory& inventory = state->inventory;
  const auto model = std::make_shared<detail::LoadedStack<Stack, D>>(state);
  inventory.close();
  if (!options.profile.empty()) inventory.profile = options.profile;
  detail::check_profile(inventory.profile, inventory.costs);
  model->tokenizer = detail::tokenizer_of(inventory.checkpoint.metadata);

  detail::GpuFigures gpu{.budget = std::numeric_limits<Bytes>::max()};
  if constexpr (D::has_own_memory) gpu = {device.name(), device.budget(), device.memory_taken()};
  model->on_gpu = D::has_own_memory;
  detail::plan(*model, options, gpu.budget, gpu.driver);
  model->placement = policy(inventory.profile, inventory.costs, model->plan.for_weights);
  detail::check_placement(model->placement, inventory.costs, model->plan.for_weights);
  detail::summarise(*model, gpu);
  const Bytes resident = resident_bytes(model->placement, inventory.costs);
  const Bytes on_host = inventory.costs.bytes() - (model->on_gpu ? resident : 0);
  if (auto notice = detail::host_memory_notice(on_host, available_host_memory())) model->notices.push_back(*notice);

  state->placer =
      std::make_unique<Placer<D>>(device, inventory.checkpoint, model->placement, resident + inventory.fixed_bytes);
  const auto commits = std::exchange(state->commits, {});
  for (std::size_t done = 0; done < commits.size(); ++done) {
    commits[done](*state->placer);
    detail::report(options.progress, "loading", done + 1, commits.size());
  }
  state->placer->finish();
  return Model(model);
}

template <LayerStack Stack, PlacementPolicy Policy = HottestFirst>
Model load(Checkpoint checkpoint, const Policy& policy = {}, const LoadOptions& options = {}) {
  using D = DeviceOf<Stack>;
  const Cpu host({options.threads, options.instruction_set});
  if constexpr (D::has_own_memory) {
    return load<Stack>(D(host, {.budget = options.vram}), std::move(checkpoint), policy, options);
  } else {
    return load<Stack>(host, std::move(checkpoint), policy, options);
  }
}

// `path` is anything that open_checkpoint() takes.
template <LayerStack Stack, PlacementPolicy Policy = HottestFirst>
Model load(const std::filesystem::path& path, const Policy& policy = {}, const LoadOptions& options = {}) {
  return load<Stack>(open_checkpoint(path), policy, options);
}

}  // namespace pi::inline PI_ISA
