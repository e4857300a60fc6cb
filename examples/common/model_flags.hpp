// Loading a model as the command line asks. Every architecture is compiled once, behind this, for all the programs.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "pi/runtime/model.hpp"

namespace pi::programs {

struct ModelFlags {
  std::string model;
  std::string device = "auto";
  std::optional<double> vram_budget;  // GiB
  double hot_share = 1;
  int threads = 0;
  int context = 0;
  std::string quant;
  std::string instruction_set;
};

// Downloads the model if it is a hub name.
std::filesystem::path locate(const ModelFlags& flags);

// Says what went where.
Model load(const ModelFlags& flags, int sequences = 1);
Tokenizer load_tokenizer(const ModelFlags& flags);

}  // namespace pi::programs
