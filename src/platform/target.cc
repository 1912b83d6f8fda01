#include "platform/target.h"

#include "xla/ffi/api/ffi.h"

namespace miops {
namespace {

namespace ffi = xla::ffi;

#if defined(MIOPS_GPU)
using Context = ffi::PlatformStream<void*>;
Device DeviceOf(void* stream) { return {stream}; }
#else
using Context = ffi::ThreadPool;
Device DeviceOf(ffi::ThreadPool& pool) { return {&pool}; }
#endif

// With this trait, XLA records each call as a child of a graph. HIP 7.2 crashes on a graph that has
// more than about 16 of them (ROCm/rocm-systems#5276), so only CUDA's handlers declare it.
#if defined(MIOPS_CUDA)
constexpr std::initializer_list<ffi::Traits> kTraits = {ffi::Traits::kCmdBufferCompatible};
#else
constexpr std::initializer_list<ffi::Traits> kTraits = {};
#endif

template <class T>
T Unwrap(ffi::ErrorOr<T> decoded) {
  if (decoded.has_error()) throw std::invalid_argument(decoded.error().message());
  return *decoded;
}

Array ToArray(const ffi::AnyBuffer& buffer) {
  const auto dtype = static_cast<DType>(buffer.element_type());
  const auto shape = buffer.dimensions();
  return {.data = buffer.untyped_data(),
          .dtype = dtype,
          .element_bytes = BytesOf(dtype),
          .shape = Shape(shape.begin(), shape.end())};
}

std::vector<Array> ToArrays(ffi::RemainingArgs args) {
  std::vector<Array> arrays;
  arrays.reserve(args.size());
  for (size_t i = 0; i < args.size(); ++i) {
    arrays.push_back(ToArray(Unwrap(args.get<ffi::AnyBuffer>(i))));
  }
  return arrays;
}

std::vector<Array> ToArrays(ffi::RemainingRets rets) {
  std::vector<Array> arrays;
  arrays.reserve(rets.size());
  for (size_t i = 0; i < rets.size(); ++i) {
    arrays.push_back(ToArray(*Unwrap(rets.get<ffi::AnyBuffer>(i))));
  }
  return arrays;
}

class FfiCall final : public Call {
 public:
  FfiCall(Device device, ffi::RemainingArgs args, ffi::RemainingRets rets, ffi::Dictionary attrs)
      : Call(device, ToArrays(args), ToArrays(rets)), attributes_(attrs) {}

  bool HasAttribute(const char* name) const override { return attributes_.contains(name); }
  int64_t Integer(const char* name) const override { return Get<int64_t>(name, "an int64"); }
  double Float(const char* name) const override { return Get<double>(name, "a float64"); }
  Shape Integers(const char* name) const override {
    const auto values = Get<ffi::Span<const int64_t>>(name, "a list of int64");
    return Shape(values.begin(), values.end());
  }

 private:
  template <class T>
  T Get(const char* name, const char* type) const {
    ffi::ErrorOr<T> value = attributes_.get<T>(name);
    if (value.has_value()) return *value;
    const std::string attribute = std::string("attribute ") + name;
    if (!HasAttribute(name)) throw std::invalid_argument(attribute + " is missing");
    throw std::invalid_argument(attribute + " must be " + type);
  }

  ffi::Dictionary attributes_;
};

}  // namespace

Target::Target(const char* name, void (*signature)(Call&), XLA_FFI_Handler* handler) {
  const auto run = [=](ffi::CtxDecoding<Context>::Type context, ffi::RemainingArgs args,
                       ffi::RemainingRets rets, ffi::Dictionary attrs) {
    const auto explain = [=](const std::exception& error) {
      return std::string("jax_miops: ") + name + ": " + error.what();
    };
    try {
      FfiCall call(DeviceOf(context), args, rets, attrs);
      signature(call);
      return ffi::Error::Success();
    } catch (const std::invalid_argument& error) {
      return ffi::Error::InvalidArgument(explain(error));
    } catch (const std::exception& error) {
      return ffi::Error::Internal(explain(error));
    }
  };
  binding_ = ffi::Ffi::Bind()
                 .Ctx<Context>()
                 .RemainingArgs()
                 .RemainingRets()
                 .Attrs()
                 .To(run, kTraits)
                 .release();
  Targets()[name] = handler;
}

XLA_FFI_Error* Target::Handle(XLA_FFI_CallFrame* frame) const { return binding_->Call(frame); }

std::map<std::string, XLA_FFI_Handler*>& Targets() {
  static std::map<std::string, XLA_FFI_Handler*> targets;
  return targets;
}

}  // namespace miops
