// Lets Python ask for a scratch size, so that the formula is written once, beside its kernels.
//
// Write the formula as a template over the number type. Handlers and kernels use it with int64_t,
// and Python with Size:
//
//   template <class Number>
//   Number ScratchWords(Number rows, Number width) { return rows * CeilDiv(width, 32); }
//
//   MIOPS_SIZE(scale_scratch_words, [](const NamedSizes& given) {
//     return ScratchWords(given["rows"], given["width"]);
//   });
//
// Each platform's module then has scale_scratch_words(rows=..., width=...).
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#define MIOPS_SIZE(name, ...) \
  [[maybe_unused]] const bool name = (::miops::SizeFormulas()[#name] = __VA_ARGS__)

namespace miops {

// A number, or a symbolic size of jax.export. Symbols cannot be compared, so a formula that chooses
// between paths asks IsKnown() first, and makes room for the worst path if it is not.
class Size {
 public:
  struct Symbol;  // A Python object.

  Size(int64_t value = 0) : value_(value) {}
  explicit Size(std::shared_ptr<const Symbol> symbol) : symbol_(std::move(symbol)) {}

  bool IsKnown() const { return !symbol_; }
  int64_t Value() const;  // An error for a symbol.
  const Symbol* symbol() const { return symbol_.get(); }

 private:
  int64_t value_ = 0;
  std::shared_ptr<const Symbol> symbol_;
};

// Overflow is an error. Division is for sizes, which are not negative.
Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);
Size operator/(const Size& a, const Size& b);
Size Min(const Size& a, const Size& b);
Size Max(const Size& a, const Size& b);
inline Size CeilDiv(const Size& a, const Size& b) { return (a + b - 1) / b; }

// Python's keyword arguments. A flag is 0 or 1.
struct NamedSizes {
  const Size& operator[](const char* name) const;

  std::map<std::string, Size> by_name;
};

std::map<std::string, Size (*)(const NamedSizes&)>& SizeFormulas();

}  // namespace miops
