// PyTorch's archives: those that it wrote, and those that it would never write.
#include "support/pytorch.hpp"

#include <numeric>

#include "pi/io/layer_files.hpp"
#include "pi/placement/placement.hpp"

namespace pi::test {
namespace {

using Doubles = std::vector<double>;

fs::path torch_sample(const char* name) { return fs::path(PI_SOURCE_DIR) / "tests/io/samples" / name; }

struct TorchFiles {
  TemporaryFolder folder;

  Checkpoint read(std::string_view bytes) const { return read_pytorch(write_file(folder / "a.pt", bytes)); }

  // The storage "0" holds four floats.
  Checkpoint read_pickle(const std::string& pickle) const {
    return read(zip_bytes({{"a/data.pkl", pickle + '.'}, {"a/data/0", packed(1.0F, 2.0F, 3.0F, 4.0F)}}));
  }
};

TEST_CASE("what PyTorch saved is read, whatever the container, the view and the type") {
  const std::map<std::string, Doubles> expected{{"whole", {0, 1, 2, 3, 4, 5}},
                                                {"tied", {0, 1, 2, 3, 4, 5}},
                                                {"transposed", {0, 3, 1, 4, 2, 5}},
                                                {"row", {3, 4, 5}},
                                                {"stepped", {0, 2, 3, 5}},
                                                {"repeated", {3, 4, 5, 3, 4, 5}},
                                                {"scalar", {4}},
                                                {"empty", {}},
                                                {"parameter", {0, 1, 2, 3, 4, 5}},
                                                {"annotated", {0, 1, 2, 3, 4, 5}},
                                                {"mask", {0, 0, 0, 0, 1, 1}},
                                                {"uint8", {0, 50, 100, 150, 200, 250}}};
  for (const char* file : {"archive.pt", "protocol-4.pt", "legacy.pt"}) {
    INFO(file);
    const Checkpoint archive = read_pytorch(torch_sample(file));
    const auto& tensors = archive.tensors;
    CHECK(tensors.size() == expected.size() + 7);
    for (const auto& [name, values] : expected) CHECK(detail::numbers_of(tensors.at(name)) == values);
    for (const char* name : {"int8", "float16", "bfloat16", "float64", "int16", "int32", "int64"})
      CHECK(detail::numbers_of(tensors.at(name)) == Doubles{-1, 0, 1, 2, 3, 4});
    CHECK(tensors.at("whole").extents == std::vector<std::int64_t>{3, 2});
    CHECK(tensors.at("transposed").extents == std::vector<std::int64_t>{2, 3});
    CHECK(tensors.at("tied").bytes.data() == tensors.at("whole").bytes.data());
    CHECK(reinterpret_cast<std::uintptr_t>(tensors.at("float64").bytes.data()) % 8 == 0);
  }
  CHECK(read_pytorch(torch_sample("archive.pt")).buffers.size() ==
        4);  // three views and the bytes; the rest is in place
}

TEST_CASE("PowerInfer's activation and predictor files give the values that PyTorch reads") {
  SKIP_WITHOUT_REFERENCE_DATA();
  const fs::path folder = reference_data() / "powerinfer-format";
  const Metadata expected = Metadata::read_json(folder / "pytorch-files.json");
  const auto rates = detail::read_activation_folder(folder / "activation", std::array{1024, 1024});
  for (const int layer : {0, 1}) {
    const std::string name = fmt::format("activation/activation_{}.pt", layer);
    const Doubles counts = detail::read_firing_counts(folder / name, 1024);
    CHECK(std::reduce(counts.begin(), counts.end()) == expected.section(name).get<double>("sum"));
    auto hottest = detail::hottest_order(rates[layer]);
    hottest.resize(5);
    CHECK(hottest == expected.section(name).get<std::vector<std::int32_t>>("hottest"));
  }
  const Checkpoint predictor = read_pytorch(folder / "predictor/model_0.pt");
  CHECK(predictor.tensors.size() == 2);
  for (const auto& [name, tensor] : predictor.tensors) {
    const Metadata facts = expected.section("predictor/model_0.pt").section(name);
    CHECK(std::vector(tensor.extents.rbegin(), tensor.extents.rend()) == facts.get<std::vector<std::int64_t>>("shape"));
    const Doubles values = detail::numbers_of(tensor);
    const auto row = values.begin() + tensor.extents[0];
    CHECK(Doubles(row, row + 3) == facts.get<Doubles>("row_1_starts"));
  }
}

TEST_CASE_FIXTURE(TorchFiles, "the records of an archive of more than 4 GiB are read") {
  const Checkpoint source = read_pytorch(torch_sample("archive.pt"));
  const Checkpoint wide = read(pytorch_bytes({{"", source.tensors.at("row")}}, /*wide=*/true));
  CHECK(detail::numbers_of(wide.tensors.at("")) == Doubles{3, 4, 5});
}

TEST_CASE_FIXTURE(TorchFiles, "a pickle that would do more than make tensors is refused by name") {
  CHECK_REFUSED(read_pickle("cbuiltins\nprint\n)R"), "\"builtins.print\"");
  CHECK_REFUSED(read_pickle(pickled_text("torch") + pickled_text("load") + "\x93"), "\"torch.load\"");
  CHECK_REFUSED(read_pickle("(ibuiltins\nprint\n"), "opcode 0x69");
  CHECK_REFUSED(read_pickle(pickled_tensor("ComplexFloatStorage", "0", 0, {2}, {1})), "ComplexFloatStorage");
  CHECK_REFUSED(read_pickle("}"), "neither a tensor nor a dictionary");
  CHECK_REFUSED(read(zip_bytes({{"a/data.pkl", "}."}}, false, /*method=*/8)), "compressed");
  CHECK_REFUSED(read(zip_bytes({{"a/data.pkl", "}."}, {"a/byteorder", "big"}})), "big-endian");
  CHECK_REFUSED(read(zip_bytes({{"notes.txt", "x"}})), "not one of PyTorch's");
}

TEST_CASE_FIXTURE(TorchFiles, "a view stays within its storage, and a small file cannot cost much") {
  const auto view = [&](int offset, const std::vector<int>& sizes, const std::vector<int>& strides) {
    return detail::numbers_of(read_pickle(pickled_tensor("FloatStorage", "0", offset, sizes, strides)).tensors.at(""));
  };
  CHECK(view(1, {2}, {2}) == Doubles{2, 4});
  CHECK_REFUSED(view(2, {2}, {2}), "beyond its storage");
  CHECK_REFUSED(view(3, {2}, {-1}), "impossible shape");
  CHECK_REFUSED(view(0, std::vector(9, 1), std::vector(9, 1)), "impossible shape");
  CHECK_REFUSED(view(0, {1 << 20, 1 << 20}, {0, 0}), "twice the file's size");
  CHECK_REFUSED(read_pickle(pickled_tensor("FloatStorage", "1", 0, {1}, {1})), "has no storage");
  CHECK_REFUSED(read_pickle(std::string(detail::limits::pickle_steps.most + 1, '(')), "524289 steps");
  CHECK_REFUSED(read_pickle('N' + std::string(200'000, '\x85')), "neither a tensor");  // nested that deep
}

TEST_CASE_FIXTURE(TorchFiles, "an archive that is damaged or cut off anywhere is refused or harmless") {
  for (const char* name : {"archive.pt", "legacy.pt"}) {
    const std::string bytes = read_file(torch_sample(name));
    int refused = 0;
    for (std::size_t at = 32; at < bytes.size(); at += 3) {
      CHECK_REFUSED(read(bytes.substr(0, at)), "cut-off download");
      refused += error_of([&] { read(std::string(bytes).replace(at, 1, "t")); }).empty() ? 0 : 1;
    }
    CHECK(refused > 300);
  }
}

}  // namespace
}  // namespace pi::test
