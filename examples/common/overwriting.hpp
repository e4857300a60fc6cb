// Keeps a program from writing over what it reads.
#pragma once

#include <filesystem>
#include <system_error>

#include "pi/core/error.hpp"
#include "pi/io/part_name.hpp"

namespace pi::programs {

// `source` is a file, a part of a split model, or a model's folder. A GGUF file beside a config.json is not part of
// that model.
inline void refuse_overwriting(const std::filesystem::path& source, const std::filesystem::path& output) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  bool replaced = fs::equivalent(source, output, ignored);
  for (const auto& file : fs::directory_iterator(source, ignored)) {
    const bool is_read = file.path().extension() != ".gguf" || !fs::exists(source / "config.json", ignored);
    replaced = replaced || (is_read && fs::equivalent(file, output, ignored));
  }
  if (const auto name = detail::parse_part_name(source.filename().string())) {
    for (int part = 1; part <= name->count; ++part)
      replaced = replaced || fs::equivalent(source.parent_path() / name->file(part), output, ignored);
  }
  if (replaced) throw Error("{}: the output would replace a file that it is made from", output.string());
}

}  // namespace pi::programs
