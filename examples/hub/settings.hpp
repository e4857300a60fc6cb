// Where the hub and the cache are, read from the same environment variables as Hugging Face's own clients read.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace pi::programs::hub {

struct Settings {
  std::string endpoint = "https://huggingface.co";  // with no slash at the end
  std::string token;
  std::filesystem::path cache;
  std::string certificates;  // a PEM file that replaces the system's
  bool offline = false;
  bool terminal = false;                        // whether the log can redraw a line
  std::chrono::seconds patience{30};            // with a connection that has gone silent
  std::chrono::milliseconds first_pause{1000};  // before a retry; it doubles with each failure in a row

  static Settings from_environment();
};

}  // namespace pi::programs::hub
