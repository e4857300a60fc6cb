// Downloads that are cut off, damaged, short of room or run side by side.
#include <fcntl.h>
#include <sys/file.h>

#include <future>

#include "hub/mock_hub.hpp"

namespace pi::test {
namespace {

constexpr const char* weights_file = "model.safetensors";

MockHub::Names ranges_asked(MockHub& hub) {
  MockHub::Names ranges;
  for (const Request& request : hub.requests("/content/")) ranges.push_back(request.get_header_value("Range"));
  return ranges;
}

// Answers requests for the weights with `body` and status 200, whatever range they ask for.
void serve_whole(MockHub& hub, const std::string& body) {
  hub.intercept = [body](const Request& request, Response& response) {
    if (!request.path.starts_with("/content/")) return false;
    const_cast<Request&>(request).ranges.clear();  // or httplib would apply them
    response.set_content(body, "application/octet-stream");
    return true;
  };
}

// A log that tells another thread when something has been waited for.
class WaitWatcher : public std::stringbuf {
 public:
  std::promise<void> waiting;

 protected:
  int sync() override {
    if (str().ends_with("downloading model.safetensors\n")) waiting.set_value();
    return 0;
  }
};

}  // namespace

TEST_CASE_FIXTURE(MockHub, "a connection that keeps breaking is resumed for as long as it advances") {
  cut_after = 10000;
  locate();
  check_model();
  const Names ranges = ranges_asked(*this);
  REQUIRE(ranges.size() == 11);
  CHECK(ranges[0].empty());
  CHECK(ranges[10] == "bytes=100000-");
}

TEST_CASE_FIXTURE(MockHub, "a download that failed is resumed by the next run") {
  cut_after = 30000;
  intercept = [&](const Request& request, Response& response) {
    if (request.has_header("Range")) response.status = 500;
    return request.has_header("Range");
  };
  CHECK_REFUSED(locate(), "HTTP status 500");
  CHECK(fs::file_size(partial(weights_file)) == 30000);
  CHECK_FALSE(looks_complete());

  intercept = nullptr;
  cut_after = SIZE_MAX;
  locate();
  check_model();
  CHECK(ranges_asked(*this) == Names{"", "bytes=30000-"});
  CHECK(requests("/config.json").size() == 1);
}

TEST_CASE_FIXTURE(MockHub, "nothing looks complete at any moment of a download") {
  std::atomic<int> moments = 0, premature = 0;
  cut_after = 30000;
  intercept = [&](const Request& request, Response&) {
    ++moments;
    if (looks_complete() || (request.path.ends_with(weights_file) && fs::exists(blob(weights_file)))) ++premature;
    return false;
  };
  locate();
  CHECK(moments > 10);
  CHECK(premature == 0);
  CHECK(looks_complete());
}

TEST_CASE_FIXTURE(MockHub, "whatever an earlier run left, the file comes out right") {
  const std::string weights = files[weights_file];
  Names expected;
  SUBCASE("all of it") { write_file(partial(weights_file), weights); }
  SUBCASE("too much") {
    write_file(partial(weights_file), weights + "more");
    expected = {""};
  }
  SUBCASE("the wrong bytes") {
    write_file(partial(weights_file), "wrong");
    expected = {"bytes=5-", ""};
  }
  SUBCASE("a part, and the server ignores ranges") {
    write_file(partial(weights_file), weights.substr(0, 500));
    serve_whole(*this, weights);
    expected = {"bytes=500-"};
  }
  locate();
  check_model();
  CHECK(ranges_asked(*this) == expected);
  CHECK_FALSE(fs::exists(partial(weights_file)));
}

TEST_CASE_FIXTURE(MockHub, "wrong bytes never enter the cache") {
  std::string body = files[weights_file];
  std::string expected;
  SUBCASE("one flipped bit") {
    body[777] ^= 1;
    expected = "model.safetensors does not match its hash";
  }
  SUBCASE("too many") {
    body += "more";
    expected = "sent more than";
  }
  SUBCASE("always too few") {
    body.resize(500);
    expected = "sent only part of model.safetensors";
  }
  serve_whole(*this, body);
  CHECK_REFUSED(locate(), expected);
  CHECK_FALSE(fs::exists(blob(weights_file)));
  CHECK_FALSE(looks_complete());
}

TEST_CASE_FIXTURE(MockHub, "a small file is checked against its Git hash") {
  edit_entry = [](nlohmann::json& entry) { entry["oid"] = std::string(40, '0'); };
  CHECK_REFUSED(locate(), "config.json does not match its hash");
}

TEST_CASE_FIXTURE(MockHub, "a disk without room is reported") {
  SUBCASE("before the download") {
    SKIP_UNLESS(fs::space(temporary.path()).available < (1ULL << 42), "the disk is larger than any file");
    edit_entry = [](nlohmann::json& entry) {
      if (entry.contains("lfs")) entry["lfs"]["size"] = 1ULL << 42;
    };
    CHECK_REFUSED(locate(), "4096.00 GiB more is needed");
  }
  SUBCASE("during it") {
    fs::create_directories(folder() / "blobs");
    fs::create_symlink("/dev/full", partial(weights_file));
    CHECK_REFUSED(locate(), "No space left on device");
  }
  CHECK_FALSE(looks_complete());
}

TEST_CASE_FIXTURE(MockHub, "a download waits for another program's lock, and then uses its file") {
  const fs::path lock = settings.cache / ".locks/models--owner--model" / blob(weights_file).filename() += ".lock";
  const int held = ::open(write_file(lock, "").c_str(), O_RDWR);
  REQUIRE(::flock(held, LOCK_EX) == 0);
  WaitWatcher watcher;
  std::ostream watched(&watcher);
  const auto waiting = watcher.waiting.get_future();
  auto result =
      std::async(std::launch::async, [&] { return programs::locate_model("owner/model", watched, settings); });
  CHECK(waiting.wait_for(std::chrono::minutes(1)) == std::future_status::ready);
  write_file(blob(weights_file), files[weights_file]);
  ::close(held);
  CHECK(result.get() == snapshot());
  check_model();
  CHECK(requests(weights_file).empty());
}

TEST_CASE_FIXTURE(MockHub, "downloads side by side fetch each file once") {
  const auto download = [&] {
    std::ostringstream own_log;
    return programs::locate_model("owner/model", own_log, settings);
  };
  std::array<std::future<fs::path>, 4> results;
  for (auto& result : results) result = std::async(std::launch::async, download);
  for (auto& result : results) CHECK(result.get() == snapshot());
  check_model();
  CHECK(requests("/resolve/").size() == 4);
}

TEST_CASE_FIXTURE(MockHub, "progress is a bar on a terminal and a few plain lines elsewhere") {
  SUBCASE("a terminal") { settings.terminal = true; }
  SUBCASE("a file") { settings.terminal = false; }
  cut_after = 3000;
  locate();
  const std::string text = log.str();
  CHECK(text.starts_with("Downloading owner/model (98 KiB) to "));
  CHECK(text.find(settings.terminal ? "\r[################] 100% of 98 KiB" : "\n100% of 98 KiB") != std::string::npos);
  CHECK((text.find_first_of("\r\x1b") != std::string::npos) == settings.terminal);
  CHECK(std::ranges::count(text, '\n') == (settings.terminal ? 2 : 11));
}

}  // namespace pi::test
