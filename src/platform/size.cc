#include "platform/size.h"

#include <algorithm>

#include "platform/array.h"
#include "platform/python.h"

namespace nb = nanobind;

namespace miops {

struct Size::Symbol {
  nb::object dimension;
};

namespace {

constexpr char kOverflow[] = "a scratch size does not fit in 64 bits";

nb::object ToPython(const Size& size) {
  if (size.IsKnown()) return nb::int_(size.Value());
  return size.symbol()->dimension;
}

Size FromPython(nb::handle size) {
  if (nb::cast<bool>(nb::module_::import_("jax.export").attr("is_symbolic_dim")(size))) {
    return Size(std::make_shared<Size::Symbol>(Size::Symbol{nb::borrow(size)}));
  }
  return nb::cast<int64_t>(size);
}

bool AreKnown(const Size& a, const Size& b) { return a.IsKnown() && b.IsKnown(); }

Size InPython(const char* module, const char* function, const Size& a, const Size& b) {
  return FromPython(nb::module_::import_(module).attr(function)(ToPython(a), ToPython(b)));
}

}  // namespace

int64_t Size::Value() const {
  Require(IsKnown(), "this size cannot be symbolic");
  return value_;
}

Size operator+(const Size& a, const Size& b) {
  if (!AreKnown(a, b)) return InPython("operator", "add", a, b);
  int64_t sum;
  Require(!__builtin_add_overflow(a.Value(), b.Value(), &sum), kOverflow);
  return sum;
}

Size operator-(const Size& a, const Size& b) {
  if (!AreKnown(a, b)) return InPython("operator", "sub", a, b);
  int64_t difference;
  Require(!__builtin_sub_overflow(a.Value(), b.Value(), &difference), kOverflow);
  return difference;
}

Size operator*(const Size& a, const Size& b) {
  if (!AreKnown(a, b)) return InPython("operator", "mul", a, b);
  int64_t product;
  Require(!__builtin_mul_overflow(a.Value(), b.Value(), &product), kOverflow);
  return product;
}

Size operator/(const Size& a, const Size& b) {
  if (!AreKnown(a, b)) return InPython("operator", "floordiv", a, b);
  Require(b.Value() > 0, "a scratch size divides by a number that is not positive");
  return a.Value() / b.Value();
}

Size Min(const Size& a, const Size& b) {
  if (!AreKnown(a, b)) return InPython("jax.core", "min_dim", a, b);
  return std::min(a.Value(), b.Value());
}

Size Max(const Size& a, const Size& b) {
  if (!AreKnown(a, b)) return InPython("jax.core", "max_dim", a, b);
  return std::max(a.Value(), b.Value());
}

const Size& NamedSizes::operator[](const char* name) const {
  const auto found = by_name.find(name);
  if (found != by_name.end()) return found->second;
  throw std::invalid_argument(std::string("the keyword argument ") + name + " is missing");
}

std::map<std::string, Size (*)(const NamedSizes&)>& SizeFormulas() {
  static std::map<std::string, Size (*)(const NamedSizes&)> formulas;
  return formulas;
}

void DefineSizeFormulas(nb::module_& module) {
  for (const auto& [name, formula] : SizeFormulas()) {
    module.def(name.c_str(), [formula = formula](nb::kwargs arguments) {
      NamedSizes given;
      for (const auto& [key, size] : arguments) {
        given.by_name[nb::str(key).c_str()] = FromPython(size);
      }
      return ToPython(formula(given));
    });
  }
}

}  // namespace miops
