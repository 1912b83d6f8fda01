// What jax_miops/text calls.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "language_model/kenlm.h"
#include "language_model/words.h"
#include "platform/python.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace miops::language_model {
namespace {

template <class T, class Shape>
using Array = nb::ndarray<const T, Shape, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::numpy, uint32_t, nb::ndim<1>>;

template <class T>
Output ToNumPy(LargeVector<T> array) {
  using Kept = LargeVector<T>;
  Kept* kept = new Kept(std::move(array));
  const nb::capsule owner(kept, [](void* kept) noexcept { delete static_cast<Kept*>(kept); });
  return Output(kept->data(), {kept->size() * sizeof(T) / sizeof(uint32_t)}, owner);
}

Output HashTableOf(Array<uint64_t, nb::shape<-1>> keys, Array<uint32_t, nb::shape<-1, 2>> values,
                   uint32_t least_buckets) {
  if (keys.shape(0) != values.shape(0)) throw std::invalid_argument("each key needs two values");
  std::vector<Entry> entries(keys.shape(0));
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = {keys(i), values(i, 0), values(i, 1)};
  return ToNumPy(BuildHashTable(entries, least_buckets));
}

std::string_view View(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class Function>
auto WithoutGil(Function function) {
  try {
    const nb::gil_scoped_release release;
    return function();
  } catch (const BadFile& error) {
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    PyErr_SetObject(PyExc_ValueError, message.ptr());
    throw nb::python_error();
  }
}

// `read()` gives a file's next bytes, or none at its end, and `fold` is a Fold on bytes.
// Returns (order, words, unigrams, ngrams).
nb::tuple ReadModel(nb::callable read, nb::callable fold) {
  Input input([&](std::string& buffer) {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    buffer.append(View(nb::cast<nb::bytes>(read())));
  });
  const Fold fold_words = [&](std::string_view words) {
    const nb::gil_scoped_acquire acquire;
    return std::string(View(nb::cast<nb::bytes>(fold(nb::bytes(words.data(), words.size())))));
  };
  ModelFile model = WithoutGil([&] {
    const bool is_binary = input.Peek(kKenlmMagic.size()) == kKenlmMagic;
    return is_binary ? ReadKenlm(input, fold_words) : ReadArpa(input, fold_words);
  });
  Table ngrams = WithoutGil([&] { return BuildHashTable(model.ngrams); });
  return nb::make_tuple(model.order(), nb::bytes(model.words.data(), model.words.size()),
                        ToNumPy(std::move(model.unigrams)), ToNumPy(std::move(ngrams)));
}

// Returns the table, and how many of the words can be spelt.
nb::tuple WordTableOf(nb::bytes words, Array<uint32_t, nb::shape<-1>> unigrams,
                      nb::bytes characters, std::vector<std::string> markers) {
  const Spelling spelling{View(words), View(characters), std::move(markers)};
  const std::span weights(reinterpret_cast<const Weights*>(unigrams.data()), unigrams.size() / 2);
  WordTable built = WithoutGil([&] { return BuildWordTable(spelling, weights); });
  return nb::make_tuple(ToNumPy(std::move(built.table)), built.spellable_words);
}

void Define(nb::module_& module) {
  module.def("hash_table", HashTableOf, "keys"_a, "values"_a, "least_buckets"_a = 1);
  module.def("read_model", ReadModel, "read"_a, "fold"_a);
  module.def("word_table", WordTableOf, "words"_a, "unigrams"_a, "characters"_a, "markers"_a);
}

MIOPS_BINDINGS(Define);

}  // namespace
}  // namespace miops::language_model
