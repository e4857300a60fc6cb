// Reading and writing model files, and what users get in their place.
#include "pi/io/open.hpp"
#include "support/pytorch.hpp"
#include "support/safetensors.hpp"
#include "support/tiny_llama.hpp"

namespace pi::test {
namespace {

struct ModelFiles {
  TemporaryFolder folder;
  Checkpoint model{.metadata = Metadata("", {{"name", "é"}, {"count", 3}})};

  ModelFiles() {
    set_values(model, "first", random_numbers(3, 5, 1));
    set_values(model, "second", random_numbers(1, 16, 2));
  }

  void check_tensors(const Checkpoint& read) const {
    CHECK(read.tensors.size() == 2);
    for (const auto& [name, tensor] : model.tensors) CHECK(error(values_of(read, name), values_of(model, name)) == 0);
  }
};

TEST_CASE_FIXTURE(ModelFiles, "a GGUF file gives back what was written") {
  model.metadata.update(Metadata("", {{"negative", -5},
                                      {"large", 1LL << 40},
                                      {"real", 0.25},
                                      {"flag", true},
                                      {"words", {"a", "", "b"}},
                                      {"wholes", {1, -2}},
                                      {"mixed", {1, 0.5}},
                                      {"wide", {1, 1LL << 33}},
                                      {"none", nlohmann::json::array()}}));
  const Checkpoint read = open_checkpoint(save(model, folder / "a model.gguf"));
  CHECK(read.metadata.json() == model.metadata.json());
  check_tensors(read);
  model.metadata.set("nested", {{"a", 1}});
  CHECK_REFUSED(save(model, folder / "b.gguf"), "nested");
}

TEST_CASE_FIXTURE(ModelFiles, "the first four bytes mark PowerInfer's files, not the name") {
  CHECK(open_checkpoint(save(model, folder / "a.powerinfer.gguf")).container == Container::gguf);
  model.container = Container::powerinfer;
  CHECK(open_checkpoint(save(model, folder / "b.gguf")).container == Container::powerinfer);
}

TEST_CASE_FIXTURE(ModelFiles, "a folder with one GGUF file stands for it") {
  CHECK_REFUSED(open_checkpoint(folder.path()), "neither config.json nor a GGUF");
  save(model, folder / "a.gguf");
  write_file(folder / "config.json", "{}"), write_file(folder / "._a.gguf", "a Mac's note");
  check_tensors(open_checkpoint(folder.path()));
  save(model, folder / "b.gguf");
  CHECK_REFUSED(open_checkpoint(folder.path()), "2 GGUF files");
  CHECK_REFUSED(open_checkpoint(folder / "c.gguf"), "No such file");
}

TEST_CASE_FIXTURE(ModelFiles, "a file that is cut off anywhere says so") {
  write_file(folder / "config.json", "{}");
  const std::map<std::string, std::string> files{{"a.gguf", read_file(save(model, folder / "a.gguf"))},
                                                 {"model.safetensors", safetensors_bytes(model.tensors)},
                                                 {"pytorch_model.bin", pytorch_bytes(model.tensors)}};
  for (const auto& [name, bytes] : files) {
    fs::remove(folder / "model.safetensors");
    for (std::size_t size = 1; size < bytes.size(); ++size) {
      const fs::path path = write_file(folder / name, bytes.substr(0, size));
      CHECK_REFUSED(open_checkpoint(path), "cut-off download");
    }
  }
}

TEST_CASE_FIXTURE(ModelFiles, "a damaged byte in a header is refused or harmless") {
  const std::string bytes = read_file(save(model, folder / "a.gguf"));
  int refused = 0;
  for (std::size_t at = 0; at < 160; ++at) {
    const fs::path path = write_file(folder / "a.gguf", std::string(bytes).replace(at, 1, "\xF7"));
    refused += error_of([&] { open_checkpoint(path); }).empty() ? 0 : 1;  // any other exception fails the test
  }
  CHECK(refused > 100);
}

TEST_CASE_FIXTURE(ModelFiles, "what was saved in place of a model is named") {
  write_file(folder / "config.json", "{}");
  for (const char* name : {"a.gguf", "pytorch_model.bin", "model.safetensors"}) {
    const auto open = [&](std::string_view contents) { open_checkpoint(write_file(folder / name, contents)); };
    CHECK_REFUSED(open("\n<!DOCTYPE html><html>"), "HTML page");
    CHECK_REFUSED(open("version https://git-lfs.github.com/spec/v1\noid sha256:00\n"), "Git LFS pointer");
    CHECK_REFUSED(open(""), "empty");
    CHECK_REFUSED(open("some notes about a model"), "not a");
  }
}

TEST_CASE_FIXTURE(ModelFiles, "safetensors are read, aligned or not") {
  write_file(folder / "config.json", "{}");
  CHECK_REFUSED(open_checkpoint(folder.path()), "neither model.safetensors");
  for (const std::size_t misalignment : {0, 3}) {
    write_file(folder / "model.safetensors", safetensors_bytes(model.tensors, misalignment));
    check_tensors(open_checkpoint(folder.path()));
  }
  const auto open = [&](const std::string& entry) {
    open_checkpoint(
        write_file(folder / "model.safetensors", safetensors_bytes("{\"t\":" + entry + "}", std::string(8, 'x'))));
  };
  CHECK_REFUSED(open(R"({"dtype":"F8_E4M3","shape":[8],"data_offsets":[0,8]})"), "F8_E4M3");
  CHECK_REFUSED(open(R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})"), "does not fit its shape");
  CHECK_REFUSED(open(R"({"dtype":"F32","shape":[-2],"data_offsets":[8,0]})"), "impossible shape");
}

TEST_CASE_FIXTURE(ModelFiles, "shards are found through the index") {
  write_file(folder / "config.json", "{}");
  const auto open = [&](const std::string& second) {
    write_file(folder / "model.safetensors.index.json",
               nlohmann::json{{"weight_map", {{"first", "odd name.bin"}, {"second", second}}}}.dump());
    return open_checkpoint(folder.path());
  };
  write_file(folder / "odd name.bin", safetensors_bytes({{"first", model.tensors.at("first")}}));
  write_file(folder / "parts/2", safetensors_bytes({{"second", model.tensors.at("second")}}));
  write_file(folder / "model-00001-of-00001.safetensors", "left over from another download");
  check_tensors(open("parts/2"));
  CHECK_REFUSED(open("lost.safetensors"), "the shard \"lost.safetensors\" is missing");
  CHECK_REFUSED(open("odd name.bin"), "the tensor \"second\" is missing");
  CHECK_REFUSED(open("parts/../../2"), "outside the folder");
}

TEST_CASE_FIXTURE(ModelFiles, "a folder of PyTorch's archives is read, whole or in shards, unless it has safetensors") {
  write_file(folder / "config.json", "{}");
  const fs::path whole = write_file(folder / "pytorch_model.bin", pytorch_bytes(model.tensors));
  check_tensors(open_checkpoint(folder.path()));
  check_tensors(open_checkpoint(whole));
  fs::remove(whole);
  write_file(folder / "pytorch_model.bin.index.json", R"({"weight_map": {"first": "1.bin", "second": "2.bin"}})");
  write_file(folder / "1.bin", pytorch_bytes({{"first", model.tensors.at("first")}}));
  CHECK_REFUSED(open_checkpoint(folder.path()), "the shard \"2.bin\" is missing");
  write_file(folder / "2.bin", pytorch_bytes({{"second", model.tensors.at("second")}}));
  check_tensors(open_checkpoint(folder.path()));
  write_file(folder / "model.safetensors", safetensors_bytes({{"other", model.tensors.at("first")}}));
  CHECK(open_checkpoint(folder.path()).tensors.contains("other"));
}

TEST_CASE_FIXTURE(ModelFiles, "a split GGUF opens from any part or from its folder, and a missing part is named") {
  const auto save_part = [&](int number, const std::string& name, std::initializer_list<const char*> tensors) {
    Checkpoint part{.metadata = number == 1 ? model.metadata : Metadata()};
    part.metadata.update(Metadata("", {{"split.no", number - 1}, {"split.count", 3}, {"split.tensors.count", 2}}));
    for (const char* tensor : tensors) part.tensors[tensor] = model.tensors.at(tensor);
    return save(part, folder / name);
  };
  const std::vector parts{save_part(1, "m-00001-of-00003.gguf", {}), save_part(2, "m-00002-of-00003.gguf", {"first"}),
                          save_part(3, "m-00003-of-00003.gguf", {"second"})};
  for (const fs::path& path : {parts[0], parts[2], folder.path()}) {
    const Checkpoint read = open_checkpoint(path);
    check_tensors(read);
    CHECK(read.metadata.json() == model.metadata.json());
  }
  save_part(3, parts[2], {"first"});
  CHECK_REFUSED(open_checkpoint(parts[0]), "in an earlier part too");
  save_part(3, parts[2], {});
  CHECK_REFUSED(open_checkpoint(parts[0]), "1 tensors, not 2");
  fs::rename(parts[2], parts[1]);
  CHECK_REFUSED(open_checkpoint(parts[0]), "despite its name, this is part 3 of 3");
  fs::remove(parts[1]);
  CHECK_REFUSED(open_checkpoint(folder.path()), "m-00002-of-00003.gguf: part 2 of 3 is missing");
  CHECK_REFUSED(open_checkpoint(save_part(1, "renamed.gguf", {})), "names like NAME-00001-of-00003.gguf");
}

TEST_CASE_FIXTURE(ModelFiles, "an output file has no name until it is complete") {
  const fs::path path = write_file(folder / "out", "old");
  fs::create_symlink(path, folder / "link");
  OutputFile file(folder / "link");
  file.write(std::as_bytes(std::span("new", 3)));
  CHECK(read_file(path) == "old");
  file.publish();
  CHECK(read_file(path) == "new");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 2);
  CHECK_REFUSED(OutputFile(folder.path()), "not a regular file");
  CHECK_REFUSED(OutputFile(folder / "missing/out"), "No such file");
}

}  // namespace
}  // namespace pi::test
