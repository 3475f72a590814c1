// An operator's attributes: what the ONNX node gave it, and what the plan stores.
#pragma once
#include <cstdint>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace fusedet {

// Plans hold these numbers: never change them. A single value is stored as a list of one.
enum class Kind : int32_t { kInts = 0, kFloats = 1, kText = 2, kInt = 3, kFloat = 4 };

class Attributes {
 public:
  struct Value {
    Kind kind;
    std::string bytes;
  };

  void set(const std::string& name, Kind kind, const void* data, size_t bytes) {
    values_[name] = {kind, std::string(static_cast<const char*>(data), bytes)};
  }

  std::vector<int32_t> ints(const std::string& name) const { return list<int32_t>(name, Kind::kInts); }
  std::vector<float> floats(const std::string& name) const { return list<float>(name, Kind::kFloats); }
  int32_t integer(const std::string& name) const { return single(ints(name), name); }
  float number(const std::string& name) const { return single(floats(name), name); }

  std::string text(const std::string& name) const {
    const std::vector<char> utf8 = list<char>(name, Kind::kText);
    return {utf8.begin(), utf8.end()};
  }

  // For each attribute: its name, its kind and its values, each after a 64-bit length.
  std::string serialize() const {
    std::string out;
    const auto put = [&out](const void* data, uint64_t bytes) {
      out.append(reinterpret_cast<const char*>(&bytes), sizeof bytes);
      out.append(static_cast<const char*>(data), bytes);
    };
    for (const auto& [name, value] : values_) {
      put(name.data(), name.size());
      put(&value.kind, sizeof value.kind);
      put(value.bytes.data(), value.bytes.size());
    }
    return out;
  }

  static Attributes deserialize(const void* data, size_t size) {
    const char* next = static_cast<const char*>(data);
    const auto take = [&](uint64_t bytes) {
      if (bytes > size) throw std::invalid_argument("the plan is cut short; build it again");
      size -= bytes, next += bytes;
      return std::string(next - bytes, bytes);
    };
    const auto takeField = [&] {
      uint64_t bytes;
      std::memcpy(&bytes, take(sizeof bytes).data(), sizeof bytes);
      return take(bytes);
    };
    Attributes attributes;
    while (size > 0) {
      Value& value = attributes.values_[takeField()];
      takeField().copy(reinterpret_cast<char*>(&value.kind), sizeof value.kind);
      value.bytes = takeField();
    }
    return attributes;
  }

 private:
  template <typename T>
  std::vector<T> list(const std::string& name, Kind kind) const {
    const auto found = values_.find(name);
    if (found == values_.end() || found->second.kind != kind) {
      throw std::invalid_argument("attribute '" + name + "' is missing or has the wrong type");
    }
    std::vector<T> values(found->second.bytes.size() / sizeof(T));
    found->second.bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

  template <typename T>
  static T single(const std::vector<T>& values, const std::string& name) {
    if (values.size() != 1) throw std::invalid_argument("attribute '" + name + "' must be one value");
    return values[0];
  }

  std::map<std::string, Value> values_;
};

}  // namespace fusedet
