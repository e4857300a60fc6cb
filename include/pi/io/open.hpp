// Opens whatever a user names as a model.
#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "pi/io/gguf.hpp"
#include "pi/io/safetensors.hpp"

namespace pi::inline PI_ISA {

// `path` is a GGUF file, a Hugging Face folder or a safetensors file in one, or a folder that holds one GGUF file.
inline Checkpoint open_checkpoint(const std::filesystem::path& path) {
  std::error_code failure;
  if (!std::filesystem::is_directory(path, failure)) {
    if (path.extension() != ".safetensors" || !detail::is_present(path)) return read_gguf(path);
    return read_hugging_face(path.has_parent_path() ? path.parent_path() : ".");
  }
  std::vector<std::filesystem::path> ggufs;
  bool has_safetensors = false;
  for (const auto& entry : std::filesystem::directory_iterator(path, failure)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    if (name.ends_with(".gguf")) ggufs.push_back(entry.path());
    has_safetensors = has_safetensors || name.starts_with("model.safetensors");
  }
  if (failure) throw Error("{}: {}", path.string(), failure.message());
  if (detail::is_present(path / "config.json") && (has_safetensors || ggufs.empty())) return read_hugging_face(path);
  if (ggufs.empty()) throw Error("{}: the folder holds neither config.json nor a GGUF file", path.string());
  if (ggufs.size() > 1) throw Error("{}: the folder holds {} GGUF files; name one", path.string(), ggufs.size());
  return read_gguf(ggufs.front());
}

}  // namespace pi::inline PI_ISA
