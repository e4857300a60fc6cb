// Reads the settings, with huggingface_hub's order of precedence. An empty variable counts as unset.
#include "hub/settings.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <initializer_list>

#include "hub/text.hpp"

namespace pi::programs::hub {
namespace {

std::string first_set(std::initializer_list<const char*> variables, const std::string& fallback = "") {
  for (const char* variable : variables) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

// Docker and systemd pass a leading "~" on as it is.
std::filesystem::path expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const passwd* user = ::getpwuid(::getuid());
  const std::string home = first_set({"HOME"}, user != nullptr ? user->pw_dir : "");
  return home + path.substr(1);
}

std::string read_token(const std::string& home) {
  std::string token = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) std::ifstream(expand_home(first_set({"HF_TOKEN_PATH"}, home + "/token"))) >> token;
  std::erase_if(token, [](unsigned char c) { return c <= ' '; });  // a line break would end the request's header
  return token;
}

}  // namespace

Settings Settings::from_environment() {
  const std::string home = first_set({"HF_HOME"}, first_set({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  const std::string offline = lower_case(first_set({"HF_HUB_OFFLINE"}));
  const std::string timeout = first_set({"HF_HUB_DOWNLOAD_TIMEOUT"});

  Settings settings;
  settings.endpoint = first_set({"HF_ENDPOINT"}, settings.endpoint);
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  settings.token = read_token(home);
  settings.cache = expand_home(first_set({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub"));
  settings.certificates = first_set({"CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  settings.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";
  settings.terminal = ::isatty(STDERR_FILENO) != 0 && first_set({"TERM"}) != "dumb";
  int seconds = 0;
  std::from_chars(timeout.data(), timeout.data() + timeout.size(), seconds);
  if (seconds > 0) settings.patience = std::chrono::seconds(seconds);
  return settings;
}

}  // namespace pi::programs::hub
