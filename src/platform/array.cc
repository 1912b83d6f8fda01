#include "platform/array.h"

#include "xla/ffi/api/c_api.h"

namespace miops {
namespace {

struct DTypeFacts {
  int code;
  const char* name;
  int64_t bytes;
};

constexpr DTypeFacts kWholeByteDTypes[] = {
    {XLA_FFI_DataType_F32, "float32", 4},
    {XLA_FFI_DataType_BF16, "bfloat16", 2},
    {XLA_FFI_DataType_F16, "float16", 2},
    {XLA_FFI_DataType_F64, "float64", 8},
    {XLA_FFI_DataType_PRED, "bool", 1},
    {XLA_FFI_DataType_S8, "int8", 1},
    {XLA_FFI_DataType_S16, "int16", 2},
    {XLA_FFI_DataType_S32, "int32", 4},
    {XLA_FFI_DataType_S64, "int64", 8},
    {XLA_FFI_DataType_U8, "uint8", 1},
    {XLA_FFI_DataType_U16, "uint16", 2},
    {XLA_FFI_DataType_U32, "uint32", 4},
    {XLA_FFI_DataType_U64, "uint64", 8},
    {XLA_FFI_DataType_C64, "complex64", 8},
    {XLA_FFI_DataType_C128, "complex128", 16},
    {XLA_FFI_DataType_F8E3M4, "float8_e3m4", 1},
    {XLA_FFI_DataType_F8E4M3, "float8_e4m3", 1},
    {XLA_FFI_DataType_F8E4M3B11FNUZ, "float8_e4m3b11fnuz", 1},
    {XLA_FFI_DataType_F8E4M3FN, "float8_e4m3fn", 1},
    {XLA_FFI_DataType_F8E4M3FNUZ, "float8_e4m3fnuz", 1},
    {XLA_FFI_DataType_F8E5M2, "float8_e5m2", 1},
    {XLA_FFI_DataType_F8E5M2FNUZ, "float8_e5m2fnuz", 1},
    {XLA_FFI_DataType_F8E8M0FNU, "float8_e8m0fnu", 1},
    {37, "float8_e5m3fnu", 1},  // The oldest header has no name for it.
};

const DTypeFacts* FactsOf(DType dtype) {
  for (const DTypeFacts& facts : kWholeByteDTypes) {
    if (facts.code == static_cast<int>(dtype)) return &facts;
  }
  return nullptr;
}

[[noreturn]] void RefuseRank(const Array& array, int least) {
  array.Refuse("have a rank of at least " + std::to_string(least));
}

}  // namespace

std::string NameOf(DType dtype) {
  if (const DTypeFacts* facts = FactsOf(dtype)) return facts->name;
  return "XLA's type " + std::to_string(static_cast<int>(dtype)) + " ";
}

int64_t BytesOf(DType dtype) {
  const DTypeFacts* facts = FactsOf(dtype);
  return facts ? facts->bytes : 0;
}

Shape Append(Shape leading, const Shape& more) {
  leading.insert(leading.end(), more.begin(), more.end());
  return leading;
}

std::string ToString(const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) {
    if (!sizes.empty()) sizes += ", ";
    sizes += size == kAnySize ? "any" : std::to_string(size);
  }
  return "[" + sizes + "]";
}

bool IsCountable(const Shape& shape) {
  int64_t product = 1;
  for (const int64_t size : shape) {
    if (size == 0) continue;
    if (size < 0 || __builtin_mul_overflow(product, size, &product)) return false;
  }
  return product <= int64_t{1} << 60;
}

int64_t CountElements(const Shape& shape, int first_axis, int end_axis) {
  Require(0 <= first_axis && first_axis <= end_axis && end_axis <= static_cast<int>(shape.size()),
          "an axis is out of range");
  int64_t count = 1;
  for (int axis = first_axis; axis < end_axis; ++axis) count *= shape[axis];
  return count;
}

int64_t Array::SizeOfAxis(int axis) const {
  const int least_rank = axis < 0 ? -axis : axis + 1;
  if (rank() < least_rank) RefuseRank(*this, least_rank);
  return shape[axis < 0 ? rank() + axis : axis];
}

Shape Array::AxesBefore(int axis) const {
  const int least_rank = axis < 0 ? -axis : axis;
  if (rank() < least_rank) RefuseRank(*this, least_rank);
  return Shape(shape.begin(), axis < 0 ? shape.end() + axis : shape.begin() + axis);
}

void Array::Refuse(const std::string& rule) const {
  throw std::invalid_argument(std::string(role) + " " + std::to_string(position) + " (" + name +
                              ") must " + rule + ", but is " + NameOf(dtype) + ToString(shape));
}

}  // namespace miops
