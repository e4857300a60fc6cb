// Which of a repository's files make up the model. Repositories also hold ONNX exports, other checkpoints and dozens
// of quantisations, which together can be many times its size.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "hub/listing.hpp"

namespace pi::programs::hub {

struct Selection {
  Listing files;
  std::string entry;  // the file to open; empty for a model that is a folder

  std::filesystem::path path_in(const std::filesystem::path& snapshot) const {
    return entry.empty() ? snapshot : snapshot / entry;
  }
};

// `tag` chooses a GGUF model, or is empty. `fetch` makes a file readable; it is called for the index of shards alone.
Selection select_files(const Listing& listing, const std::string& tag,
                       const std::function<std::filesystem::path(const std::string& file)>& fetch);

}  // namespace pi::programs::hub
