// Turns a Hugging Face checkpoint's settings and names into GGUF's, which are what the layers read.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pi/io/checkpoint.hpp"
#include "pi/nn/rope.hpp"

namespace pi::inline PI_ISA {

// Pairs of a name in the checkpoint and the name for it here.
using Renaming = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// Replaces the first occurrence of each part, in turn, in every tensor's name.
inline void rename_tensors(Checkpoint& checkpoint, Renaming parts) {
  std::map<std::string, StoredTensor> renamed;
  for (auto& [original, tensor] : checkpoint.tensors) {
    std::string name = original;
    for (const auto& [from, to] : parts) {
      if (const auto at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
    }
    if (!renamed.emplace(name, std::move(tensor)).second) {
      throw Error("{}: two tensors stand for {:?}", checkpoint.path.string(), name);
    }
  }
  checkpoint.tensors = std::move(renamed);
}

}  // namespace pi::inline PI_ISA

namespace pi::detail::inline PI_ISA {

// Leaves one table where the config ties the two, and demands both where it does not.
inline void import_tied_head(Checkpoint& checkpoint, bool tied) {
  auto& tensors = checkpoint.tensors;
  if (tied && tensors.contains("token_embd.weight")) tensors.erase("output.weight");
  if (!tied && tensors.contains("token_embd.weight") != tensors.contains("output.weight")) {
    throw Error("{}: {} is missing, and config.json does not set tie_word_embeddings", checkpoint.path.string(),
                tensors.contains("output.weight") ? "the embedding table" : "lm_head.weight");
  }
}

// Replaces a checkpoint's config.json by the settings that layers read.
class ConfigImport {
 public:
  // A key's spellings, the current one first.
  using Names = std::initializer_list<const char*>;

  ConfigImport(Checkpoint& checkpoint, const std::string& architecture)
      : checkpoint_(checkpoint),
        config_(std::exchange(checkpoint.metadata, Metadata(checkpoint.metadata.origin()))),
        prefix_(architecture + ".") {
    checkpoint.metadata.set("general.architecture", architecture);
    checked_size("vocab_size", 1);  // not used: the embedding table has its own
  }

  const Metadata& config() const { return config_; }
  void set(const std::string& setting, nlohmann::json value) {
    checkpoint_.metadata.set(prefix_ + setting, std::move(value));
  }

  // Makes a size in the config a setting, and returns it.
  int take_size(const std::string& setting, Names names, std::optional<int> fallback = {}) {
    const auto* found = std::ranges::find_if(names, [&](const char* name) { return config_.contains(name); });
    const char* name = found != names.end() ? *found : *names.begin();
    const int value = checked_size(name, fallback);
    set(setting, value);
    return value;
  }

  void take_activation(const char* name, const std::string& fallback) {
    checkpoint_.metadata.set("pi.activation", config_.get(name, fallback));
    if (config_.contains("hidden_act_param"))
      checkpoint_.metadata.set("pi.activation_threshold", config_.get<double>("hidden_act_param"));
  }

  // Refuses a switch that is not in the one position that is implemented.
  void require(const char* name, bool value) const {
    if (config_.get(name, value) != value) throw Error("{}: '{}': {} is not supported", config_.origin(), name, !value);
  }

  // Older files have "rope_theta" and "rope_scaling"; newer ones have both in "rope_parameters".
  void take_rope(int head_size) {
    const Metadata rope = config_.section(config_.contains("rope_scaling") ? "rope_scaling" : "rope_parameters");
    const auto base = rope.get(
        "rope_theta", config_.section("rope_parameters").get("rope_theta", config_.get("rope_theta", 10000.0)));
    const auto type = rope.get("rope_type", rope.get("type", std::string("default")));
    const auto rotated = rope.get("partial_rotary_factor", config_.get("partial_rotary_factor", 1.0));
    if (rotated != 1) throw Error("{}: a partial_rotary_factor of {} is not supported", config_.origin(), rotated);
    if (head_size > 4096) throw Error("{}: a head cannot have {} values", config_.origin(), head_size);
    checkpoint_.metadata.set("pi.rope_style", "neox");
    set("rope.freq_base", base);
    if (type == "llama3") {
      checkpoint_.add("rope_freqs.weight", F32::id, {head_size / 2}, llama3_rope_divisors(rope, base, head_size));
    } else if (type != "default") {
      set("rope.scaling.type", type);
      if (type == "linear" || type == "yarn") set("rope.scaling.factor", rope.get<double>("factor"));
      if (type == "yarn") take_yarn(rope);
    }
    std::erase_if(checkpoint_.tensors, [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });
  }

 private:
  int checked_size(const char* name, std::optional<int> fallback) const {
    const int value = fallback ? config_.get(name, *fallback) : config_.get<int>(name);
    if (value < 1 || value > limits::largest_size) throw Error("{}: '{}' cannot be {}", config_.origin(), name, value);
    return value;
  }

  void take_yarn(const Metadata& rope) {
    for (const auto& [theirs, ours] : {std::pair{"original_max_position_embeddings", "original_context_length"},
                                       {"attention_factor", "yarn_attn_factor"},
                                       {"beta_fast", "yarn_beta_fast"},
                                       {"beta_slow", "yarn_beta_slow"},
                                       {"truncate", "yarn_truncate"}}) {
      if (rope.contains(theirs)) set(std::string("rope.scaling.") + ours, rope.json().at(theirs));
    }
    if (rope.contains("mscale_all_dim")) throw Error("{}: YaRN's 'mscale_all_dim' is not supported", config_.origin());
  }

  Checkpoint& checkpoint_;
  Metadata config_;
  std::string prefix_;
};

// A copy of a matrix or a vector in which piece i is the original's piece source(i). The pieces are equally long.
inline void rearrange(Checkpoint& checkpoint, const std::string& name, std::int64_t pieces,
                      const std::function<std::int64_t(std::int64_t)>& source) {
  const StoredTensor original = checkpoint.tensors.at(name);
  const std::size_t size = original.bytes.size() / pieces;
  if (size == 0) return;
  std::vector<std::byte> bytes(original.bytes.size());
  for (std::int64_t piece = 0; piece < pieces; ++piece)
    std::memcpy(bytes.data() + piece * size, original.bytes.data() + source(piece) * size, size);
  checkpoint.release(original.bytes);
  checkpoint.add(name, original.type, original.extents, std::move(bytes));
}

}  // namespace pi::detail::inline PI_ISA
