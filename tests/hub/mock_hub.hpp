// A hub on the loopback interface. Like the real one, it pages its listings and sends large files to a second server.
#pragma once

#include <fmt/ranges.h>
#include <httplib.h>
#include <openssl/evp.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <span>
#include <thread>

#include "hub/hub.hpp"
#include "support/testing.hpp"

namespace pi::test {

using httplib::Request;
using httplib::Response;

class LoopbackServer {
 public:
  explicit LoopbackServer(const httplib::Server::Handler& handler,
                          std::unique_ptr<httplib::Server> server = std::make_unique<httplib::Server>())
      : server_(std::move(server)) {
    server_->Get(".*", handler);
    server_->set_tcp_nodelay(true);
    port_ = server_->bind_to_any_port("127.0.0.1");
    REQUIRE(port_ > 0);
    thread_ = std::jthread([this] { server_->listen_after_bind(); });
    while (!server_->is_running()) std::this_thread::yield();
  }
  ~LoopbackServer() { server_->stop(); }

  std::string url(std::string_view scheme = "http") const { return fmt::format("{}://127.0.0.1:{}", scheme, port_); }

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::jthread thread_;
};

inline bool is_large(std::string_view name) { return name.ends_with(".safetensors") || name.ends_with(".gguf"); }

inline std::string hash_of(const std::string& name, const std::string& contents) {
  const std::string hashed = is_large(name) ? contents : fmt::format("blob {}{}{}", contents.size(), '\0', contents);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_Digest(hashed.data(), hashed.size(), digest.data(), &size, is_large(name) ? EVP_sha256() : EVP_sha1(), nullptr);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

// No stretch of it repeats, so a piece written in the wrong place changes the hash.
inline std::string mock_weights(int seed = 0) {
  std::string bytes;
  for (int count = 0; bytes.size() < 100000; ++count) bytes += fmt::format("{}:{} ", seed, count);
  return bytes;
}

// Serves the repository "owner/model", and holds a client's empty cache.
class MockHub {
 public:
  using Names = std::vector<std::string>;

  MockHub() {
    ::setenv("no_proxy", "*", 1);
    settings.endpoint = hub_.url();
    settings.cache = temporary / "hub";
    settings.first_pause = {};
  }

  fs::path locate(const std::string& name = "owner/model") { return programs::locate_model(name, log, settings); }

  fs::path folder() const { return settings.cache / "models--owner--model"; }
  fs::path snapshot() const { return folder() / "snapshots" / commit; }
  fs::path blob(const std::string& name) const { return folder() / "blobs" / hash_of(name, files.at(name)); }
  fs::path partial(const std::string& name) const { return blob(name) += ".incomplete"; }
  bool looks_complete() const { return fs::exists(snapshot()) || fs::exists(folder() / "refs/main"); }

  // Checks that the snapshot holds these files, as the hub has them, and no others.
  void check_snapshot(const Names& names) const {
    for (const std::string& name : names) CHECK_MESSAGE(read_file(snapshot() / name) == files.at(name), name);
    const auto is_file = [](const fs::directory_entry& entry) { return !entry.is_directory(); };
    CHECK(std::count_if(fs::recursive_directory_iterator(snapshot()), {}, is_file) == std::ssize(names));
  }
  void check_model() const {
    check_snapshot({"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"});
  }

  // The requests so far whose path contains `text`.
  std::vector<Request> requests(std::string_view text = "") {
    const std::scoped_lock lock(mutex_);
    std::vector<Request> found = requests_;
    std::erase_if(found, [&](const Request& request) { return request.path.find(text) == std::string::npos; });
    return found;
  }

  void answer(const Request& request, Response& response) {
    {
      const std::scoped_lock lock(mutex_);
      requests_.push_back(request);
    }
    if (intercept && intercept(request, response)) return;
    const std::string revision = knows_commits ? commit : "main", resolve = "/owner/model/resolve/" + revision + "/";
    const bool at_hub = request.path.starts_with(resolve);
    const std::string name = request.path.substr(at_hub ? resolve.size() : request.path.find('/', 1) + 1);
    if (request.path == "/api/models/owner/model/revision/main") {
      response.set_content(nlohmann::json{{"sha", commit}}.dump(), "application/json");
    } else if (request.path == "/api/models/owner/model/tree/" + revision) {
      send_page(request, response);
    } else if (!files.contains(name) || !(at_hub || request.path.starts_with("/content/"))) {
      response.status = 404;
    } else if (at_hub && is_large(name)) {
      response.set_redirect(content_.url() + "/content/" + request.target.substr(resolve.size()));
    } else {
      send_file(files.at(name), response);
    }
  }

  const TemporaryFolder temporary;
  programs::hub::Settings settings;
  std::ostringstream log;

  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files{{"README.md", "A model."},
                                           {"config.json", "{}\n"},
                                           {"model.safetensors", mock_weights()},
                                           {"tokenizer.json", R"({"model": {}})"},
                                           {"tokenizer_config.json", R"({"chat_template": ""})"}};
  bool knows_commits = true;                                 // or only the main branch, like some mirrors
  std::atomic<std::size_t> cut_after = SIZE_MAX;             // bytes of a file that one response delivers
  std::function<bool(const Request&, Response&)> intercept;  // returns true if it has answered
  std::function<void(nlohmann::json&)> edit_entry = [](nlohmann::json&) {};

 private:
  void send_page(const Request& request, Response& response) const {
    constexpr std::size_t page_size = 3;
    const std::size_t first = request.has_param("cursor") ? std::stoul(request.get_param_value("cursor")) : 0;
    auto page = nlohmann::json::array({{{"type", "directory"}, {"path", "onnx"}, {"oid", commit}, {"size", 0}}});
    for (std::size_t at = first; at < std::min(first + page_size, files.size()); ++at) {
      const auto& [name, contents] = *std::next(files.begin(), static_cast<std::ptrdiff_t>(at));
      if (name.find('/') != std::string::npos && request.get_param_value("recursive") != "true") continue;
      nlohmann::json entry{{"type", "file"}, {"path", name}, {"oid", commit}, {"size", contents.size()}};
      (is_large(name) ? entry["lfs"] : entry).update({{"oid", hash_of(name, contents)}, {"size", contents.size()}});
      edit_entry(entry);
      page.push_back(entry);
    }
    if (first + page_size < files.size()) {
      const std::string next =
          fmt::format("{}{}?recursive=true&cursor={}", hub_.url(), request.path, first + page_size);
      response.set_header("Link", fmt::format(R"(<{}>; rel="next")", next));
    }
    response.set_content(page.dump(), "application/json");
  }

  void send_file(const std::string& contents, Response& response) const {
    if (contents.empty()) return;
    const auto send = [&contents, limit = cut_after.load()](std::size_t from, std::size_t size,
                                                            httplib::DataSink& sink) {
      sink.write(contents.data() + from, std::min(size, limit));
      return size <= limit;
    };
    response.set_content_provider(contents.size(), "application/octet-stream", send);
  }

  std::mutex mutex_;
  std::vector<Request> requests_;
  LoopbackServer content_{std::bind_front(&MockHub::answer, this)};
  LoopbackServer hub_{std::bind_front(&MockHub::answer, this)};
};

}  // namespace pi::test
