#include "platform/call.h"

#include <algorithm>

namespace miops {
namespace {

constexpr int kDTypeCodes = 64;  // The bits of a DTypes.

Array Take(std::vector<Array>& arrays, size_t& taken, const char* role, const char* name,
           DTypes dtypes) {
  if (taken == arrays.size()) {
    throw std::invalid_argument(std::string(role) + " " + std::to_string(taken) + " (" + name +
                                ") is missing");
  }
  Array array = std::move(arrays[taken]);
  array.role = role;
  array.position = taken++;
  array.name = name;
  array.Must(array.element_bytes > 0, "have elements of whole bytes");
  if (!dtypes.Has(array.dtype)) array.Refuse("be " + dtypes.Names());
  array.Must(IsCountable(array.shape), "have sizes whose product is at most 2^60");
  return array;
}

Array WithShape(Array array, const Shape& wanted) {
  const auto matches = [](int64_t size, int64_t wanted_size) {
    return wanted_size == kAnySize || size == wanted_size;
  };
  if (!std::equal(array.shape.begin(), array.shape.end(), wanted.begin(), wanted.end(), matches)) {
    array.Refuse("have the shape " + ToString(wanted));
  }
  return array;
}

void RequireAllTaken(const char* role, size_t taken, size_t given) {
  if (taken == given) return;
  throw std::invalid_argument(std::string("the number of ") + role + "s must be " +
                              std::to_string(taken) + ", but is " + std::to_string(given));
}

}  // namespace

std::string DTypes::Names() const {
  std::string names;
  for (int code = 0; code < kDTypeCodes; ++code) {
    if (!Has(static_cast<DType>(code))) continue;
    if (!names.empty()) names += " or ";
    names += NameOf(static_cast<DType>(code));
  }
  return names;
}

Call::Call(Device device, std::vector<Array> operands, std::vector<Array> results)
    : device_(device), operands_(std::move(operands)), results_(std::move(results)) {}

Array Call::Operand(const char* name, DTypes dtypes) {
  return Take(operands_, operands_taken_, "operand", name, dtypes);
}

Array Call::Operand(const char* name, DTypes dtypes, const Shape& shape) {
  return WithShape(Operand(name, dtypes), shape);
}

Array Call::Result(const char* name, DTypes dtypes) {
  return Take(results_, results_taken_, "result", name, dtypes);
}

Array Call::Result(const char* name, DTypes dtypes, const Shape& shape) {
  return WithShape(Result(name, dtypes), shape);
}

int64_t Call::Integer(const char* name, int64_t least, int64_t most) const {
  const int64_t value = Integer(name);
  if (least <= value && value <= most) return value;
  throw std::invalid_argument(std::string("attribute ") + name + " must be from " +
                              std::to_string(least) + " to " + std::to_string(most) + ", but is " +
                              std::to_string(value));
}

Device Call::Accept() const {
  RequireAllTaken("operand", operands_taken_, operands_.size());
  RequireAllTaken("result", results_taken_, results_.size());
  return device_;
}

}  // namespace miops
