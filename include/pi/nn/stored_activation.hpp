// Finds which activation a file's FFNs have. Ordinary GGUF has no key for it, so that takes some inference.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <string>

#include "pi/nn/loader.hpp"

namespace pi::detail::inline PI_ISA {

// ReluLLaMA, ReluFalcon and ProSparse, converted to ordinary GGUF, differ from their parents only in their names.
inline bool is_named_for_relu(std::string name) {
  std::erase_if(name, [](unsigned char c) { return std::isalnum(c) == 0; });
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.ends_with("relu") ||
         std::ranges::any_of(std::array{"relullama", "relufalcon", "prosparse"},
                             [&](const char* mark) { return name.find(mark) != std::string::npos; });
}

// A guess is told to the user, and kept for the other layers and for a prepared file.
inline void guess_activation(Inventory& inventory) {
  Metadata& keys = inventory.checkpoint.metadata;
  const auto name = keys.get("general.name", std::string());
  if (keys.contains("pi.activation") || keys.contains("pi.format_version") || !is_named_for_relu(name)) return;
  keys.set("pi.activation", "relu");
  inventory.notices.push_back(fmt::format("GGUF records no activation; going by the name {:?}, it is ReLU", name));
}

// The names are those of transformers. PowerInfer's files imply ReLU.
template <Device D>
Activation read_activation(const Loader<D>& in, Activation usual) {
  using enum Activation::Kind;
  static const std::map<std::string, Activation::Kind> kinds{{"silu", silu},
                                                             {"swish", silu},
                                                             {"gelu", gelu},
                                                             {"gelu_new", gelu_tanh},
                                                             {"gelu_pytorch_tanh", gelu_tanh},
                                                             {"relu", relu},
                                                             {"fatrelu", relu},
                                                             {"relu2", squared_relu}};
  if (in.container() == Container::powerinfer) usual.kind = relu;
  if (!usual.is_sparse()) guess_activation(in.internals());
  const Metadata& keys = in.metadata();
  usual.on_both = keys.get("pi.activation_on_both", usual.on_both);
  if (!keys.contains("pi.activation")) return usual;
  const auto name = keys.get<std::string>("pi.activation");
  if (!kinds.contains(name)) in.refuse("the activation {:?} is not supported", name);
  const float threshold = name == "fatrelu" ? keys.get<float>("pi.activation_threshold") : 0;
  if (!(threshold >= 0)) in.refuse("an activation's threshold cannot be {}", threshold);
  return {kinds.at(name), threshold, usual.on_both};
}

}  // namespace pi::detail::inline PI_ISA
